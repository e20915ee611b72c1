//! What the fuzz targets share.
//!
//! `policy` is pure, so it is compiled here by itself, without the rest of the product and its libraries.

#[path = "../../src"]
mod product {
    pub mod policy;
}

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use policy::{Answer, CredentialMode, Entry, Moment, Read, Refusal, Request, RequestFlags, Route, Time};
pub use product::policy;

pub const NOW: Time = Time(1 << 40);

/// One field for each line of `data`. A line's first byte chooses its name.
pub fn fields(names: &[&'static str], data: &[u8]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (choice, value) in data.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        if let Ok(value) = HeaderValue::from_bytes(value.trim_ascii()) {
            headers.append(names[usize::from(*choice) % names.len()], value);
        }
    }
    headers
}

/// What becomes of a 200 with these headers, on a route whose only rule is `credentials: public`.
pub fn admit(headers: &HeaderMap, signed_in: bool) -> Result<Entry, Refusal> {
    let mut route = Route { cache: true, entry_size: 1 << 30, whole_size: 1 << 20, jitter: 0.1, ..Route::default() };
    route.credentials.mode = CredentialMode::Public;
    let mut request = Request::default();
    request.headers.insert("host", HeaderValue::from_static("shop.test"));
    if signed_in {
        request.headers.insert("authorization", HeaderValue::from_static("Bearer ann"));
    }
    let flags = RequestFlags::scan(&request, &route, false);
    let read = Read::new(request, flags, Bytes::new(), &route);
    let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let at = Moment { now: NOW, wall, took: Duration::from_millis(20), random: 0x1234_5678_9abc_def0 };
    let answer = Answer { status: StatusCode::OK, headers, empty: false, offered_gzip: true, as_sent: false };
    policy::admit(&route, &read, &[], answer, &at)
}
