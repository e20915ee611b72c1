//! Which of the requests that share a key may be given its entry.
//!
//! An origin that states no lifetime never thought of Vary either, so its answer is only for requests that are like
//! the one that fetched it. The first answer takes the key. A request that it does not fit narrows its own key by
//! what differs, and looks again. Plain requests thus pay for one lookup, and no list of variants is kept.

use http::header::{self, HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};

use super::directives::Directives;
use super::header_table::Known;
use super::key::{self, Parts};
use super::{CredentialMode, Entry, HeaderClass, Id, Read, Route, Vary, fields, negotiation};

/// Part of stored format 2: the order and types of the fields are fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audience {
    /// It is a public asset, so under `guard` a request with credentials may have it.
    pub asset: bool,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// The origin stated the lifetime, and its Vary decides.
    #[default]
    Everyone,
    /// The route supplied the lifetime.
    Alike(Likeness),
    /// A 5xx, which something in one client's request may have provoked. This is that client's hash.
    OneClient(Id),
    /// An entry of format 1, until [`Audience::of_format_1`] has been worked out for it.
    Unrecorded,
}

/// What is kept of the request that fetched an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Likeness {
    /// The hash of its unknown headers, if it had any.
    pub unknown: Option<Id>,
    /// The hash of its Accept and Accept-Language.
    preferences: u64,
    /// The answer's type may have been chosen by its Accept.
    by_type: bool,
    named_type: bool,
    /// Its Accept may have chosen the answer in a way that the answer's type does not show.
    by_exact_accept: bool,
    /// The answer has a Content-Language.
    by_language: bool,
    named_language: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Granted,
    /// The request has credentials, and the entry is not for such requests.
    Guarded,
    /// The entry was fetched by a request that differs from this one.
    Unlike(Difference),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    UnknownHeaders,
    Preferences,
    Client,
}

/// Whether the response is an asset by its own headers, and the same with any credential.
pub(super) fn is_asset(response: &HeaderMap, vary: &Vary, route: &Route) -> bool {
    let by_type = fields::bytes(response, header::CONTENT_TYPE).is_some_and(negotiation::is_asset_type);
    (by_type || fields::lists(response, header::CACHE_CONTROL, "immutable"))
        && !vary.names().iter().any(|name| HeaderClass::of(name, route) == HeaderClass::Credential)
}

impl Likeness {
    pub(super) fn new(read: &Read, route: &Route, response: &HeaderMap, is_null: bool) -> Likeness {
        let request = &read.request.headers;
        let likeness = Likeness::of_response(request, response);
        // A 404 may mean that there is nothing of the type that was asked for.
        let media_type = negotiation::media_type(fields::bytes(response, header::CONTENT_TYPE).unwrap_or_default());
        let lacks_type = is_null && negotiation::suits_type(request, media_type) == Some(false);
        Likeness {
            by_exact_accept: lacks_type || negotiation::refines_type(request),
            unknown: read.unknown_hash(route),
            preferences: preferences_hash(request).bits(),
            ..likeness
        }
    }

    fn of_response(request: &HeaderMap, response: &HeaderMap) -> Likeness {
        let media_type = fields::bytes(response, header::CONTENT_TYPE).map(negotiation::media_type);
        Likeness {
            by_type: media_type.is_some_and(|media_type| negotiation::may_be_negotiated(request, media_type)),
            named_type: !negotiation::first_choices(request, header::ACCEPT).is_empty(),
            by_language: response.contains_key(header::CONTENT_LANGUAGE),
            named_language: !negotiation::first_choices(request, header::ACCEPT_LANGUAGE).is_empty(),
            ..Likeness::default()
        }
    }

    fn suits(&self, entry: &Entry, request: &HeaderMap) -> bool {
        let field = |name| entry.field(&name).unwrap_or_default();
        let suits_type = || {
            negotiation::suits_type(request, negotiation::media_type(field(header::CONTENT_TYPE)))
                .unwrap_or(!self.named_type)
        };
        let suits_language =
            || negotiation::suits_language(request, field(header::CONTENT_LANGUAGE)).unwrap_or(!self.named_language);
        (!self.by_exact_accept && (!self.by_type || suits_type()) && (!self.by_language || suits_language()))
            || self.preferences == preferences_hash(request).bits()
    }
}

fn preferences_hash(request: &HeaderMap) -> Id {
    let mut parts = Parts::default();
    parts.push_field(request, &header::ACCEPT);
    parts.push_field(request, &header::ACCEPT_LANGUAGE);
    parts.id()
}

impl Audience {
    /// Format 1 does not record who fetched an entry, so it is taken for the answer to a plain request.
    /// `None` if it was fetched with a credential, which is the only reason for format 1 to leave out the recipe.
    pub fn of_format_1(entry: &Entry, route: &Route) -> Option<Audience> {
        let (descriptor, headers) = (entry.descriptor(), entry.headers());
        descriptor.recipe.as_ref()?;
        let supplied = route.overrides || !Directives::of(&headers).state_lifetime(&headers);
        let likeness = (supplied && route.sql.is_none()).then(|| Likeness::of_response(&HeaderMap::new(), &headers));
        Some(Audience {
            asset: entry.meta.public
                && entry.meta.status == 200
                && is_asset(&headers, &Vary::parse(descriptor.vary), route),
            scope: likeness.map_or(Scope::Everyone, Scope::Alike),
        })
    }

    /// Whether it is for requests with certain headers only.
    pub fn is_narrow(&self) -> bool {
        matches!(self.scope, Scope::Alike(Likeness { unknown: Some(_), .. }) | Scope::OneClient(_))
    }
}

impl Read {
    /// Whether its credentials, if it has any, allow it this entry.
    pub fn may_use(&self, entry: &Entry, route: &Route) -> bool {
        let is_guard = route.credentials.mode == CredentialMode::Guard;
        !self.is_guarded(route) || if is_guard { entry.audience.asset } else { entry.meta.public }
    }

    /// Whether this request may be given an entry that lies under its key.
    pub fn access(&self, entry: &Entry, route: &Route) -> Access {
        match &entry.audience.scope {
            _ if !self.may_use(entry, route) => Access::Guarded,
            Scope::Alike(like) if like.unknown != self.unknown_hash(route) => {
                Access::Unlike(Difference::UnknownHeaders)
            }
            Scope::Alike(like) if !like.suits(entry, &self.request.headers) => Access::Unlike(Difference::Preferences),
            Scope::OneClient(client) if Some(*client) != self.client_hash(route) => Access::Unlike(Difference::Client),
            _ => Access::Granted,
        }
    }

    /// Moves to the key that only requests without this difference share.
    pub fn narrow(&mut self, difference: Difference, route: &Route) {
        let more = match difference {
            Difference::UnknownHeaders => None,
            Difference::Preferences => Some(preferences_hash(&self.request.headers)),
            Difference::Client => self.client_hash(route),
        };
        let [unknown, more] = [self.unknown_hash(route), more].map(Option::unwrap_or_default);
        self.key = Id::of(&[self.key.as_bytes(), unknown.as_bytes(), more.as_bytes()]);
        self.narrowed = true;
    }

    /// Its headers of the class [`HeaderClass::Unknown`], sorted.
    pub fn unknown_headers(&self, route: &Route) -> impl Iterator<Item = &HeaderName> {
        let names = key::of_class(HeaderClass::Unknown, route, &self.request.headers);
        names.into_iter().filter(|name| !self.request.describes_body(name))
    }

    fn unknown_hash(&self, route: &Route) -> Option<Id> {
        self.flags.unknown.then(|| {
            let mut parts = Parts::default();
            self.unknown_headers(route).for_each(|name| parts.push_field(&self.request.headers, name));
            parts.id()
        })
    }

    /// The same for the requests of one program at one address, which is why it has only the names of unknown
    /// headers. `None` for a request that has no header but those of HTTP itself and of the key.
    pub(super) fn client_hash(&self, route: &Route) -> Option<Id> {
        let (headers, mut parts, mut any) = (&self.request.headers, Parts::default(), false);
        for name in key::sorted(headers.keys()) {
            match HeaderClass::look_up(name, route) {
                (HeaderClass::Credential, _) | (HeaderClass::Harmless, Known::Client) => {
                    parts.push_field(headers, name)
                }
                (HeaderClass::Harmless, Known::Protocol) if !HeaderClass::is_dispensable(name, route) => continue,
                (HeaderClass::Harmless | HeaderClass::Unknown, _) => drop(parts.push(name.as_ref()).push(b"")),
                (HeaderClass::Forwarding | HeaderClass::Named | HeaderClass::Identity, _) => continue,
            }
            any = true;
        }
        any.then(|| parts.id())
    }

    /// Whether the request seems to be for an asset. It decides only how the request waits, never what it gets.
    pub fn seems_for_asset(&self) -> bool {
        const EXTENSIONS: &str = "css js mjs wasm woff woff2 ttf otf png jpg jpeg gif svg webp avif ico mp3 mp4 webm";
        let extension = self.request.uri.path().rsplit_once('.').map_or("", |(_, extension)| extension);
        let destination = fields::bytes(&self.request.headers, "sec-fetch-dest").unwrap_or_default();
        EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(extension))
            || matches!(destination, b"style" | b"script" | b"font" | b"image" | b"audio" | b"video")
    }
}
