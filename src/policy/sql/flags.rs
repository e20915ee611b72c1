//! Keeps the headers of a request from having any effect on an SQL route's cache.

use http::Method;

use super::Unfit;
use crate::policy::RequestFlags;

/// Checks the method, and clears each flag that would make the request bypass the cache or get an entry of its own.
/// No header reaches the query, so no header is a reason to run the query again.
pub fn restrict_flags(method: &Method, flags: &mut RequestFlags) -> Result<(), Unfit> {
    // A PURGE is still handled after this error. It must keep its flags, or it would be treated as a read.
    if !matches!(*method, Method::GET | Method::HEAD) {
        return Err(Unfit::Method);
    }
    let RequestFlags { conditional, ranged, only_if_cached, via, .. } = *flags;
    *flags = RequestFlags { conditional, ranged, only_if_cached, via, ..RequestFlags::default() };
    Ok(())
}
