//! Works out the audience of an entry that was stored in format 1, which has no field for it.

use http::HeaderMap;

use super::{Audience, Scope, is_asset, likeness_of_response};
use crate::policy::directives::Directives;
use crate::policy::{Entry, Route, Vary};

/// Format 1 does not record who fetched an entry, so it is taken for the answer to a plain request.
/// `None` if it was fetched with a credential, which is the only reason for format 1 to leave out the recipe.
pub fn audience_of_format_1(entry: &Entry, route: &Route) -> Option<Audience> {
    let (descriptor, headers) = (entry.descriptor(), entry.headers());
    descriptor.recipe.as_ref()?;
    let supplied = route.overrides || !Directives::of(&headers).state_lifetime(&headers);
    let likeness = (supplied && route.sql.is_none()).then(|| likeness_of_response(&HeaderMap::new(), &headers));
    Some(Audience {
        asset: entry.meta.public
            && entry.meta.status == 200
            && is_asset(&headers, Vary::parse(descriptor.vary).names(), route),
        scope: likeness.map_or(Scope::Everyone, Scope::Alike),
    })
}
