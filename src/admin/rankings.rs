//! Hit counts, gathered off the request path and merged across the fleet, and `/top`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::input::page_size;
use super::response::{ApiResult, bad_request, ok};
use crate::clock;
use crate::fleet::RANKED_PER_MINUTE;
use crate::machine::Unavailable;
use crate::policy::Descriptor;
use crate::policy::sql::FoldedTags;
use crate::proxy::Proxy;

pub const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
const GATHERED_EVERY: Duration = Duration::from_secs(1);
/// A report holds only this many of the busiest URLs, so that the work for Redis does not grow with the number of
/// entries.
const REPORTED: usize = 200;
/// The bytes that this node's own counts may take for one minute.
const BYTES_PER_MINUTE: usize = 96 * 1024;

/// What hits are counted under. Its JSON is the member of a sorted set in Redis.
#[derive(Serialize, Deserialize)]
pub struct RankedUrl {
    pub url: String,
    pub route: String,
    pub tags: Vec<String>,
}

type HitCounts = HashMap<String, u64>;

/// The hit counts that are not in Redis, by minute. A node keeps them when it has no Redis or cannot reach it.
#[derive(Default)]
struct LocalHits(Mutex<BTreeMap<i64, HitCounts>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopQuery {
    route: Option<String>,
    tag: Option<String>,
    window: Option<String>,
    limit: Option<usize>,
}

/// The `most` highest counts, the highest first.
pub fn busiest<T: Ord>(counts: impl IntoIterator<Item = (T, u64)>, most: usize) -> Vec<(T, u64)> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    counts.truncate(most);
    counts
}

/// An entry's tags without the internal ones.
pub fn listed_tags<'a>(descriptor: &Descriptor<'a>) -> impl Iterator<Item = &'a str> {
    descriptor.tags.iter().copied().filter(|tag| !FoldedTags::is_internal(tag))
}

fn minute() -> i64 {
    clock::unix_ms() / 60_000
}

impl LocalHits {
    fn add(&self, hits: Vec<(String, u64)>) {
        let mut minutes = self.0.lock();
        minutes.retain(|&kept, _| kept >= minute() - LONGEST_WINDOW.as_secs() as i64 / 60);
        let counts = minutes.entry(minute()).or_default();
        hits.into_iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
        let mut bytes = 0;
        let kept = busiest(counts.drain(), RANKED_PER_MINUTE).into_iter().take_while(|(name, _)| {
            bytes += name.len() + 48;
            bytes <= BYTES_PER_MINUTE
        });
        *counts = kept.collect();
    }
}

pub struct Rankings {
    proxy: Arc<Proxy>,
    local: LocalHits,
}

impl Rankings {
    pub fn new(proxy: Arc<Proxy>) -> Rankings {
        Rankings { proxy, local: LocalHits::default() }
    }

    /// Runs until it is dropped.
    pub async fn gather_hits(&self) {
        loop {
            // In a large fleet each node reports less often, so that together they report about 20 times a second.
            let nodes = self.proxy.cache.fleet().map_or(1, |fleet| fleet.size());
            tokio::time::sleep(GATHERED_EVERY.max(GATHERED_EVERY * nodes / 20)).await;
            self.report_hits().await;
        }
    }

    async fn report_hits(&self) {
        let mut counts: foldhash::HashMap<Box<[u8]>, u64> = Default::default();
        self.proxy
            .cache
            .memory
            .take_hits()
            .for_each(|(descriptor, count)| *counts.entry(descriptor).or_default() += u64::from(count));
        let named = busiest(counts, REPORTED).into_iter().filter_map(|(descriptor, count)| {
            let descriptor = Descriptor::decode(&descriptor)?;
            let ranked = RankedUrl {
                url: descriptor.url(),
                route: descriptor.route.into(),
                tags: listed_tags(&descriptor).map(String::from).collect(),
            };
            Some((serde_json::to_string(&ranked).ok()?, count))
        });
        let hits: Vec<_> = named.collect();
        match self.proxy.cache.fleet() {
            _ if hits.is_empty() => {}
            Some(fleet) if fleet.rankings.add_hits(&hits).await.is_ok() => {}
            _ => self.local.add(hits),
        }
    }

    /// The counts of a window, the highest first.
    pub(super) async fn ranked(&self, window: Duration) -> Result<Vec<(RankedUrl, u64)>, Unavailable> {
        self.report_hits().await;
        let minutes = window.as_secs().div_ceil(60) as i64;
        let mut counts = HitCounts::new();
        let mut add = |name: &str, count| *counts.entry(name.into()).or_default() += count;
        self.local
            .0
            .lock()
            .range(minute() - minutes..)
            .flat_map(|(_, counts)| counts)
            .for_each(|(name, &count)| add(name, count));
        if let Some(fleet) = self.proxy.cache.fleet() {
            fleet.rankings.hits(minutes, add).await?;
        }
        Ok(busiest(counts, usize::MAX)
            .into_iter()
            .filter_map(|(name, count)| Some((serde_json::from_str(&name).ok()?, count)))
            .collect())
    }

    pub(super) async fn top(&self, query: TopQuery) -> ApiResult {
        let window = humantime::parse_duration(query.window.as_deref().unwrap_or("5m"))
            .ok()
            .filter(|window| !window.is_zero() && *window <= LONGEST_WINDOW);
        let window = window.ok_or_else(|| bad_request("window: expected a duration of up to 1h, such as 5m"))?;
        let limit = page_size(query.limit)?;
        let wanted = self.ranked(window).await?.into_iter().filter(|(ranked, _)| {
            query.route.as_ref().is_none_or(|route| *route == ranked.route)
                && query.tag.as_ref().is_none_or(|tag| ranked.tags.contains(tag))
        });
        let entries = wanted.take(limit).map(
            |(RankedUrl { url, route, tags }, hits)| json!({"url": url, "route": route, "tags": tags, "hits": hits}),
        );
        ok(&json!({"entries": Vec::from_iter(entries)}))
    }
}
