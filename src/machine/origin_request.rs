//! How a fill asks the origin: as the client did, or on behalf of everyone.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Response, StatusCode};

use super::context::Context;
use super::request::{Cause, FillRequest};
use crate::body::Body;
use crate::policy::{self, Answer, Blame, Entry, EntryBody, Manifest, Moment, Read, Refusal, Request, Route, Vary};
use crate::policy::{coding, conditional, fields};

const SURROGATE_CAPABILITY: HeaderName = HeaderName::from_static("surrogate-capability");

pub struct OriginRequest {
    /// What the answer is judged against. For [`Form::ForEveryone`] it holds nothing personal.
    pub(super) read: Arc<Read>,
    form: Form,
    /// The copy whose validators are added.
    validating: Option<Arc<Entry>>,
    /// The old copy's status, if the client's headers were left out. Any other status is then inconclusive.
    expected_status: Option<u16>,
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

impl OriginRequest {
    /// `previous` is the copy to replace, and `expects_cacheable` is false where answers have lately not been stored.
    pub fn first(fill: &FillRequest, previous: Option<Arc<Entry>>, expects_cacheable: bool, cx: Context) -> Self {
        let (read, route) = (&fill.read, fill.rules());
        let as_sent =
            |validating| OriginRequest { read: read.clone(), form: Form::AsSent, validating, expected_status: None };
        match (previous, fill.cause) {
            (previous, _) if route.sql.is_some() => OriginRequest::for_everyone(fill, previous, cx),
            (None, Cause::Miss) if !expects_cacheable || !read.fills_first(route) => as_sent(None),
            (None, Cause::Retry | Cause::Unshared(_)) => as_sent(None),
            _ if read.is_signed() => as_sent(None),
            (Some(entry), cause) if cause.is_client() && can_replace(read, route, &entry) => {
                as_sent(with_validator(Some(entry), read))
            }
            (Some(entry), Cause::Unshared(_)) if entry.meta.shareable => as_sent(None),
            (previous, _) => OriginRequest::for_everyone(fill, previous, cx),
        }
    }

    pub fn for_everyone(fill: &FillRequest, previous: Option<Arc<Entry>>, cx: Context) -> Self {
        let (own, route) = (&fill.read, fill.rules());
        let suspected =
            previous.as_ref().filter(|entry| entry.serves_on_error(cx.now) && cx.memory.backoffs.blames_client(entry));
        let read = match suspected {
            Some(entry) => own
                .without_client(route, Vary::parse(entry.descriptor().vary).names(), entry.audience().is_narrow())
                .into(),
            None if own.is_personal(route) => own.for_everyone(route).into(),
            None => own.clone(),
        };
        let is_bare = suspected.is_some() && read.request.headers != own.request.headers;
        let expected_status = suspected.filter(|_| is_bare).map(|entry| entry.meta.status);
        let reduced = own.is_personal(route) || is_bare;
        let validating = with_validator(previous, own);
        let gzip = validating.as_ref().map_or_else(|| coding::accepts_gzip(&own.request.headers), |it| it.meta.gzip);
        OriginRequest { read, form: Form::ForEveryone { gzip, reduced }, validating, expected_status }
    }

    /// Asks for the body of this entry again, because some of its segments are missing.
    pub(super) fn for_segments(read: &Read, route: &Route, entry: &Entry) -> Self {
        let form = Form::ForEveryone { gzip: entry.meta.gzip, reduced: true };
        OriginRequest { read: read.for_everyone(route).into(), form, validating: None, expected_status: None }
    }

    /// Whether an answer with this refusal could have been stored, had it been fetched for everyone.
    pub fn invites_follow_up(&self, refusal: Refusal) -> bool {
        self.is_as_sent() && refusal.invites_fill() && self.validated_manifest().is_none()
    }

    /// Whether this answer may be due to the headers that were left out, as a 403 for want of a User-Agent is.
    /// It then says nothing of the URL, and must neither replace the old copy nor retire it.
    pub(super) fn is_inconclusive(&self, admitted: &Result<Entry, Refusal>) -> bool {
        self.expected_status.is_some_and(|status| !admitted.as_ref().is_ok_and(|head| head.meta.status == status))
    }

    /// Whether a follow-up must not be made, because the origin would not answer it as it did the client.
    pub fn cannot_be_repeated(&self, response: &HeaderMap) -> bool {
        let Read { request, flags, .. } = &*self.read;
        // A GET would spend a link that the HEAD only looked at, or lack the headers that a protocol puts in a HEAD.
        let is_special_head = request.method == Method::HEAD
            && (request.may_be_single_use() || flags.unknown || response.contains_key("upload-offset"));
        is_special_head || self.read.is_signed()
    }

    /// The manifest of the copy whose validators are added, if that is segmented.
    pub(super) fn validated_manifest(&self) -> Option<Manifest> {
        self.validating.as_ref()?.body.manifest()
    }

    fn is_as_sent(&self) -> bool {
        matches!(self.form, Form::AsSent)
    }

    fn offers_gzip(&self) -> bool {
        match self.form {
            Form::AsSent => coding::accepts_gzip(&self.read.request.headers),
            Form::ForEveryone { gzip, .. } => gzip,
        }
    }

    /// The head and the body to send.
    pub fn message(&self, route: &Route) -> (Request, Bytes) {
        let mut request = self.read.as_sent();
        if let Form::ForEveryone { gzip, .. } = self.form {
            if request.method == Method::HEAD {
                request.method = Method::GET;
            }
            fields::remove_where(&mut request.headers, |name| match *name {
                header::RANGE | header::IF_RANGE => !self.read.flags.paged,
                header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE | header::ACCEPT_ENCODING | header::EXPECT => true,
                _ => false,
            });
            request.headers.extend(gzip.then(|| (header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"))));
        }
        if !self.is_as_sent() || !(self.read.is_personal(route) || self.read.is_signed()) {
            self.validating.as_ref().inspect(|entry| conditional::add_validators(&mut request.headers, entry));
            request.headers.append(SURROGATE_CAPABILITY, HeaderValue::from_static("herdgate=\"Surrogate/1.0\""));
        }
        (request, self.read.body.clone())
    }

    /// Turns a 304 that confirms the old copy into that copy with its new headers, though without any segments.
    /// Returns whether it did.
    pub(super) fn expand_confirmation(&self, response: &mut Response<Body>) -> bool {
        let Some(entry) = self.validating.as_ref().filter(|_| response.status() == StatusCode::NOT_MODIFIED) else {
            return false;
        };
        let headers = conditional::freshened(entry, std::mem::take(response.headers_mut()));
        *response = Response::new(match &entry.body {
            EntryBody::Whole(bytes) => bytes.clone().into(),
            EntryBody::Segmented(_) => Body::default(),
        });
        *response.headers_mut() = headers;
        true
    }

    /// Decides whether the response may be stored. `is_empty` is set if the origin says that it found nothing.
    pub fn admit(
        &self,
        (route, tags): (&Route, &[String]),
        response: &Response<Body>,
        is_empty: bool,
        at: &Moment,
    ) -> Result<Entry, Refusal> {
        let answer = Answer {
            status: response.status(),
            headers: response.headers(),
            empty: is_empty,
            offered_gzip: self.offers_gzip(),
            as_sent: self.is_as_sent(),
        };
        policy::admit(route, &self.read, tags, answer, at)
    }

    /// Whether this is the request that the client made, so that an answer that is not stored can be its own.
    pub(super) fn is_clients_own(&self, route: &Route) -> bool {
        let Read { request, flags, .. } = &*self.read;
        let same_codings =
            || fields::bytes(&request.headers, header::ACCEPT_ENCODING) == self.offers_gzip().then_some(b"gzip");
        let is_own = self.is_as_sent() || (self.is_unreduced() && same_codings() && !flags.conditional);
        // A 304 for a segmented copy cannot be turned into a response with a body.
        route.sql.is_some() || (is_own && self.validated_manifest().is_none())
    }

    /// Whether a failure is what the client would have got itself. Its conditions and codings have no say in that.
    pub(super) fn fails_like_clients_own(&self, response: &HeaderMap) -> bool {
        let is_readable = !coding::is_gzip(response) || coding::accepts_gzip(&self.read.request.headers);
        self.is_as_sent() || (self.is_unreduced() && is_readable)
    }

    /// Whether it has the client's own method, range, cookies and query.
    fn is_unreduced(&self) -> bool {
        let reduced = matches!(self.form, Form::ForEveryone { reduced: true, .. });
        !reduced && self.read.request.method != Method::HEAD && !self.read.flags.ranged
    }

    /// Who may have provoked a failure with this status. `has_copy` is whether an old copy can serve instead.
    pub(super) fn blame(&self, fill: &FillRequest, has_copy: bool, status: StatusCode) -> Blame {
        let (Read { request, flags, .. }, route) = (&*self.read, fill.rules());
        let is_unusual = match self.form {
            Form::AsSent => {
                let offers_other_codings = coding::others_offered(&request.headers).next().is_some();
                request.method == Method::HEAD || flags.ranged || flags.conditional || offers_other_codings
            }
            // With no copy to show that the URL works that way, what was left out may have been needed.
            Form::ForEveryone { reduced, .. } => reduced && !has_copy,
        };
        match fill.cause {
            Cause::Job => Blame::Nobody,
            _ if is_unusual => Blame::client(&self.read, route),
            _ => Blame::of(&self.read, route, fill.vary.as_deref().unwrap_or(&Vary::default()), status),
        }
    }
}
