//! `/entries` and `/tags`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::input::{LONGEST_PAGE, page_size};
use super::rankings::{LONGEST_WINDOW, Rankings, busiest, listed_tags};
use super::response::{ApiError, ApiResult, bad_request, ok};
use crate::clock;
use crate::fleet::Replica;
use crate::policy::stored::Summary;
use crate::policy::{Id, Selector, Time};
use crate::proxy::Proxy;
use crate::purge::{PurgeRequest, catalog};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EntriesQuery {
    url: Vec<String>,
    tag: Vec<String>,
    all_tag: Vec<String>,
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TagsQuery {
    limit: Option<usize>,
}

/// The number of tags, and the largest with their entry counts.
type TagCounts = (usize, Vec<(String, u64)>);

/// The last count, and the time until which it is reused. Counting reads the summary of every entry, so a large cache
/// is counted less often.
type LastTagCounts = Mutex<Option<(Arc<TagCounts>, Instant)>>;

pub struct Listings {
    proxy: Arc<Proxy>,
    rankings: Arc<Rankings>,
    tags: LastTagCounts,
}

impl Listings {
    pub fn new(proxy: Arc<Proxy>, rankings: Arc<Rankings>) -> Listings {
        Listings { proxy, rankings, tags: Mutex::default() }
    }

    pub(super) async fn entries(&self, query: EntriesQuery) -> ApiResult {
        let limit = page_size(query.limit)?;
        let after = query
            .cursor
            .map(|cursor| cursor.parse::<Id>())
            .transpose()
            .map_err(|_| bad_request("cursor: pass the `next` of an earlier page"))?;
        let selection =
            PurgeRequest { urls: query.url, tags: query.tag, all_tags: query.all_tag, ..Default::default() };
        let mut selectors = selection.selectors(&self.proxy.cache.live.load()).map_err(bad_request)?;
        selectors.extend(selectors.is_empty().then_some(Selector::Everything));

        // Keeps one more than a page, which shows whether another follows.
        let keep = move |(total, page): &mut (u64, BTreeMap<Id, Summary>), summary: Summary| {
            *total += 1;
            if after.is_none_or(|after| summary.id > after)
                && page.insert(summary.id, summary).is_none()
                && page.len() > limit + 1
            {
                page.pop_last();
            }
        };
        let (total, page) = catalog::fold(&self.proxy.cache, selectors, Default::default(), keep).await?;
        let next = page.keys().nth(limit - 1).filter(|_| page.len() > limit).map(Id::to_string);
        let mut hits = HashMap::new();
        for (ranked, count) in self.rankings.ranked(LONGEST_WINDOW).await? {
            *hits.entry(ranked.url).or_insert(0) += count;
        }
        let mut entries = Vec::new();
        for some in Vec::from_iter(page.values().take(limit)).chunks(64) {
            entries.extend(join_all(some.iter().map(|summary| self.with_copies(summary, &hits))).await);
        }
        ok(&json!({"total": total, "next": next, "entries": entries}))
    }

    async fn with_copies(&self, summary: &Summary, hits: &HashMap<String, u64>) -> Value {
        let (server, replicas) = match self.proxy.cache.fleet() {
            Some(fleet) => fleet.entries.copies(summary).await,
            None => Default::default(),
        };
        let replica = |it: Replica| json!({"key": it.key, "server": it.server, "expires_in": it.left.as_secs_f64()});
        let mut entry = describe(summary, hits);
        (entry["server"], entry["replicas"]) = (server.into(), replicas.into_iter().map(replica).collect());
        entry
    }

    pub(super) async fn tags(&self, query: TagsQuery) -> ApiResult {
        let limit = page_size(query.limit)?;
        let (total, counts) = &*self.count_tags().await?;
        let mut hits = HashMap::new();
        for (ranked, count) in self.rankings.ranked(LONGEST_WINDOW).await? {
            ranked.tags.into_iter().for_each(|tag| *hits.entry(tag).or_insert(0) += count);
        }
        let tags = counts
            .iter()
            .take(limit)
            .map(|(tag, entries)| json!({"tag": tag, "entries": entries, "hits": hits.get(tag).unwrap_or(&0)}));
        ok(&json!({"total": total, "tags": Vec::from_iter(tags)}))
    }

    async fn count_tags(&self) -> Result<Arc<TagCounts>, ApiError> {
        let mut last = self.tags.lock().await;
        if let Some((counted, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(counted.clone());
        }
        let started = Instant::now();
        let count = |(entries, counts): &mut (u32, HashMap<String, u64>), summary: Summary| {
            *entries += 1;
            listed_tags(&summary.descriptor()).for_each(|tag| *counts.entry(tag.into()).or_default() += 1);
        };
        let (entries, counts) =
            catalog::fold(&self.proxy.cache, vec![Selector::Everything], Default::default(), count).await?;
        let counted = Arc::new((counts.len(), busiest(counts, LONGEST_PAGE)));
        let reused_for = if entries > 10_000 { started.elapsed() * 50 } else { Duration::ZERO };
        *last = Some((counted.clone(), Instant::now() + reused_for));
        Ok(counted)
    }
}

fn describe(summary: &Summary, hits: &HashMap<String, u64>) -> Value {
    let (descriptor, now) = (summary.descriptor(), Time(clock::unix_ms()));
    let (url, ttl) = (descriptor.url(), Time(summary.fresh_until).seconds_from(now));
    json!({
        "id": summary.id.to_string(),
        "hits": hits.get(&url).unwrap_or(&0),
        "url": url,
        "route": descriptor.route,
        "status": summary.meta.status,
        "state": if ttl >= 0 { "fresh" } else { "stale" },
        "null": summary.meta.null,
        "size": summary.size,
        "age": now.since(Time(summary.born)).as_secs(),
        "ttl": ttl,
        "tags": Vec::from_iter(listed_tags(&descriptor)),
    })
}
