//! The rules of caching, with no I/O, clock or lock: time and randomness are arguments.

mod about;
mod admit;
mod client;
pub mod coding;
pub mod conditional;
mod credentials;
mod directives;
mod entry;
pub mod fields;
mod freshness;
mod job;
mod key;
mod purge;
mod purge_record;
pub mod range;
mod read;
mod request;
mod route;
mod router;
pub mod sql;
pub mod stored;
pub mod tags;
#[cfg(test)]
mod testing;
mod time;
mod traits;
mod url;
mod vary;
pub mod window;

pub use about::About;
pub use admit::{Answer, Moment, Refusal, admit, blames_request, is_failure};
pub use credentials::{CredentialMode, Credentials, cookie};
pub use entry::{Entry, Listing, State};
pub use job::{Job, Priority};
pub use key::Id;
pub use purge::{Position, Purge, Selector, SortedTarget, Verdict};
pub use read::Read;
pub use request::Request;
pub use route::{Counted, KeyRules, NullResponse, ParamKind, RateLimit, RateLimitBy, Replicas, Route, WritePurge};
pub use router::{Matched, Router};
pub use time::Time;
pub use traits::{Bypass, Malformed, Traits};
pub use url::{Url, UrlError, expand_ranges};
pub use vary::Vary;
