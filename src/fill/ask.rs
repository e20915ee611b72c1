//! How a fill asks the origin: as the client did, or on behalf of everyone.

use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::{Method, Response, StatusCode};
use tokio::time::Instant;

use super::{Cache, Cause, LiveRoute, Order, Urgency};
use crate::body::Body;
use crate::policy::{
    self, Answer, Blame, CredentialMode, Entry, Read, Refusal, Request, Route, Vary, coding, conditional, fields,
};
use crate::{clock, origin};

pub(super) struct Ask {
    /// What the answer is judged against. For [`Form::ForEveryone`] it holds nothing personal.
    pub read: Arc<Read>,
    form: Form,
    /// The copy whose validators are added.
    validating: Option<Arc<Entry>>,
}

enum Form {
    /// The client's own request. Its answer is stored only if it turns out to suit everyone.
    AsSent,
    /// A request for the whole body, in a coding that every client can be given.
    ForEveryone {
        gzip: bool,
        /// Something of the client's own request was left out, beyond its conditions and codings.
        reduced: bool,
    },
}

fn with_validator(previous: Option<Arc<Entry>>, read: &Read) -> Option<Arc<Entry>> {
    previous.filter(|entry| entry.meta.validator && read.request.method != Method::POST)
}

/// Whether the client's own request can fetch the successor of this entry, or confirm it.
fn can_replace(read: &Read, route: &Route, entry: &Entry) -> bool {
    let Read { request, flags, .. } = read;
    let is_whole = request.method != Method::HEAD && !flags.ranged && !flags.conditional;
    // Validators belong to one coding.
    let has_one_coding = !entry.meta.recodable && entry.field(&header::CONTENT_ENCODING).is_none();
    let same_coding = entry.meta.gzip == coding::accepts_gzip(&request.headers) || has_one_coding;
    is_whole && !read.is_personal(route) && entry.failures() == 0 && (same_coding || !entry.meta.validator)
}

impl Ask {
    /// `previous` is the copy to replace, and `expects_stored` is false where answers have lately not been stored.
    pub fn first(order: &Order, previous: Option<Arc<Entry>>, expects_stored: bool) -> Ask {
        let (read, route) = (&order.read, &order.lane.route);
        let as_sent = |validating| Ask { read: read.clone(), form: Form::AsSent, validating };
        match (previous, order.cause) {
            (previous, _) if route.sql.is_some() => Ask::for_everyone(order, previous),
            _ if read.is_signed() => as_sent(None),
            (Some(entry), Cause::Client(_)) if can_replace(read, route, &entry) => {
                as_sent(with_validator(Some(entry), read))
            }
            (Some(entry), Cause::Client(Some(_))) if entry.meta.shareable => as_sent(None),
            (None, Cause::Client(_)) if !expects_stored || order.retried || !read.fills_first(route) => as_sent(None),
            (previous, _) => Ask::for_everyone(order, previous),
        }
    }

    pub fn for_everyone(order: &Order, previous: Option<Arc<Entry>>) -> Ask {
        let (own, route) = (&order.read, &order.lane.route);
        let failing = previous.as_ref().filter(|entry| entry.failures() > 0 && entry.serves_on_error(clock::now()));
        let read = match failing {
            Some(entry) => own.without_client(route, &Vary::parse(entry.descriptor().vary)).into(),
            None if own.is_personal(route) => own.for_everyone(route).into(),
            None => own.clone(),
        };
        let reduced = own.is_personal(route) || read.request.headers.len() != own.request.headers.len();
        let validating = with_validator(previous, own);
        let gzip = validating.as_ref().map_or_else(|| coding::accepts_gzip(&own.request.headers), |it| it.meta.gzip);
        Ask { read, form: Form::ForEveryone { gzip, reduced }, validating }
    }

    pub fn is_as_sent(&self) -> bool {
        matches!(self.form, Form::AsSent)
    }

    fn offers_gzip(&self) -> bool {
        match self.form {
            Form::AsSent => coding::accepts_gzip(&self.read.request.headers),
            Form::ForEveryone { gzip, .. } => gzip,
        }
    }

    fn request(&self, lane: &LiveRoute) -> Request {
        let mut request = self.read.as_sent();
        if let Form::ForEveryone { gzip, .. } = self.form {
            if request.method == Method::HEAD {
                request.method = Method::GET;
            }
            let headers = &mut request.headers;
            fields::remove_where(headers, |name| match *name {
                header::RANGE | header::IF_RANGE => !self.read.flags.paged,
                header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE | header::ACCEPT_ENCODING | header::EXPECT => true,
                _ => false,
            });
            headers.extend(gzip.then(|| (header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"))));
        } else if self.read.is_personal(&lane.route) || request.is_signed() {
            return request;
        }
        self.validating.as_ref().inspect(|entry| conditional::add_validators(&mut request.headers, entry));
        request.headers.append("surrogate-capability", HeaderValue::from_static("herdgate=\"Surrogate/1.0\""));
        request
    }

    /// A 304 that confirms the old copy comes back as that copy, beside the origin's own status.
    pub async fn send(&self, lane: &LiveRoute) -> Result<(StatusCode, Response<Body>), origin::Error> {
        let mut response = lane.send(self.request(lane), self.read.body.clone().into()).await?;
        if lane.route.credentials.mode == CredentialMode::Strip {
            response.headers_mut().remove(header::SET_COOKIE);
        }
        let status = response.status();
        if let (Some(entry), StatusCode::NOT_MODIFIED) = (&self.validating, status) {
            let headers = conditional::freshened(entry, std::mem::take(response.headers_mut()));
            response = Response::new(entry.body.clone().into());
            *response.headers_mut() = headers;
        }
        Ok((status, response))
    }

    pub fn admit(&self, order: &Order, response: &Response<Body>, took: Duration) -> Result<Entry, Refusal> {
        let answer = Answer {
            status: response.status(),
            headers: response.headers(),
            empty: response.extensions().get::<origin::Empty>().is_some(),
            offered_gzip: self.offers_gzip(),
            as_sent: self.is_as_sent(),
        };
        policy::admit(&order.lane.route, &self.read, &order.tags, answer, &clock::moment(took))
    }

    /// Whether this is the request that the client made, so that an answer that is not stored can be its own.
    pub fn is_clients_own(&self, lane: &LiveRoute) -> bool {
        let Read { request, flags, .. } = &*self.read;
        let codings = fields::bytes(&request.headers, header::ACCEPT_ENCODING);
        let same_codings = codings == self.offers_gzip().then_some(b"gzip");
        self.is_as_sent() || lane.route.sql.is_some() || (self.is_whole_request() && same_codings && !flags.conditional)
    }

    /// Whether a failure is what the client would have got itself. Its conditions and codings have no say in that.
    pub fn fails_like_clients_own(&self, response: &Response<Body>) -> bool {
        let readable = !coding::is_gzip(response.headers()) || coding::accepts_gzip(&self.read.request.headers);
        self.is_as_sent() || (self.is_whole_request() && readable)
    }

    fn is_whole_request(&self) -> bool {
        let reduced = matches!(self.form, Form::ForEveryone { reduced: true, .. });
        !reduced && self.read.request.method != Method::HEAD && !self.read.flags.ranged
    }

    /// Who may have provoked a failure with this status.
    pub fn blame(&self, order: &Order, has_copy: bool, status: StatusCode) -> Blame {
        let (Read { request, flags, .. }, route) = (&*self.read, &order.lane.route);
        let unusual = match self.form {
            Form::AsSent => {
                let by_method = request.method == Method::HEAD;
                by_method
                    || flags.ranged
                    || flags.conditional
                    || coding::others_offered(&request.headers).next().is_some()
            }
            // With no copy to show that the URL works that way, what was left out may have been needed.
            Form::ForEveryone { reduced, .. } => reduced && !has_copy,
        };
        match order.cause {
            Cause::Job => Blame::Nobody,
            _ if unusual => Blame::client(&self.read, route),
            _ => Blame::of(&self.read, route, order.vary.as_deref().unwrap_or(&Vary::default()), status),
        }
    }
}

impl Cache {
    /// Asks the origin as a client's miss would, stores nothing, and says what would have become of the answer.
    pub async fn rehearse(&self, order: &Order) -> anyhow::Result<(StatusCode, Result<Entry, Refusal>)> {
        let mut ask = Ask::first(order, None, true);
        loop {
            let room = self.take_rate(&order.lane, Urgency::Client, Instant::now()).await;
            room.map_err(|_| anyhow::anyhow!("limits.origin_rate has no room"))?;
            let started = Instant::now();
            let (status, response) = ask.send(&order.lane).await?;
            match ask.admit(order, &response, started.elapsed()) {
                Err(refusal) if refusal.invites_fill() && ask.is_as_sent() && !order.read.is_signed() => {
                    ask = Ask::for_everyone(order, None)
                }
                admitted => return Ok((status, admitted)),
            }
        }
    }
}
