//! Keeps an answer out of the cache if its request spells a value otherwise than its rows do.
//!
//! A database may find the row `Ada` for the text `ADA`, and user 7 for `007`. The entry's URL and tags would have the
//! client's spelling, so a purge that names the row as the row spells itself would miss it.

use serde_json::{Map, Value};

use super::{Call, Query, QueryResult};
use crate::policy::sql::Lookup;

/// What a parameter's type says about the spelling of its value, whatever rows there are.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// The type writes each value in one way, and the client wrote it so.
    Canonical,
    /// The type writes each value in one way, and the client wrote it in another.
    Other,
    /// It is text that equals only the same bytes.
    Bytewise,
    /// Only the rows can tell.
    Unknown,
}

/// Whether a purge by the rows' own spelling would reach an entry of this result.
pub async fn may_store(query: &Query, call: Call<'_>, result: &QueryResult) -> bool {
    if result.spellings.contains(&Spelling::Other) || !query.lookups.decodes_only_canonical(call.bindings) {
        return false;
    }
    let is_in_doubt = |lookup: &&Lookup| {
        lookup.text_params(call.params, call.bindings).any(|param| match result.spellings[param] {
            Spelling::Canonical => false,
            Spelling::Bytewise => lookup.converts,
            Spelling::Other | Spelling::Unknown => true,
        })
    };
    let doubtful: Vec<_> = query.lookups.iter().filter(is_in_doubt).collect();
    if doubtful.is_empty() {
        return true;
    }
    // No row tells how one that is inserted later will be spelt.
    if result.is_empty {
        return false;
    }
    let exact = query.lookups.exact_query(&doubtful, call.params, call.bindings);
    let exact_call = Call { statement: &exact.statement, params: &exact.params, bindings: &exact.bindings };
    match query.run(exact_call).await {
        Ok(exact) if exact.json == result.json => true,
        // The query may give other values each time, such as the time of day. A repeat of it shows which those are.
        Ok(exact) if !exact.is_empty => {
            query.run(call).await.is_ok_and(|repeat| agrees_where_stable(&result.json, &repeat.json, &exact.json))
        }
        Ok(_) | Err(_) => false,
    }
}

fn objects(json: &[u8]) -> Option<Vec<Map<String, Value>>> {
    serde_json::from_slice(json).or_else(|_| serde_json::from_slice(json).map(|object| vec![object])).ok()
}

/// Whether `exact` has as many rows as `first`, and the same values in each column that `repeat` left unchanged.
fn agrees_where_stable(first: &[u8], repeat: &[u8], exact: &[u8]) -> bool {
    let (Some(first), Some(repeat), Some(exact)) = (objects(first), objects(repeat), objects(exact)) else {
        return false;
    };
    let same = |name: &String, other: &[Map<String, Value>]| {
        first.iter().zip(other).all(|(row, other)| row.get(name) == other.get(name))
    };
    let mut names = first.first().into_iter().flat_map(Map::keys);
    first.len() == repeat.len()
        && first.len() == exact.len()
        && names.all(|name| same(name, &exact) || !same(name, &repeat))
}
