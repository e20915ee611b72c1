//! An index of the entries by tag, used to list, count and reclaim them. No answer to a client depends on it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::keys::{BUCKETS, Keys};
use super::redis::{CallClass, Link, RedisCall, Result, Script, script};
use crate::clock;
use crate::policy::stored::Summary;
use crate::policy::{Descriptor, Entry, Id, Position, Selector};

static INDEX: Script = script!("index");
static UNINDEX: Script = script!("unindex");
static SUMMARIES: Script = script!("summaries");

const SCAN: CallClass = CallClass::Bulk(8 << 20);

/// How to find the entries of a URL that has other spellings, such as another order of its parameters.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Look only under the spelling that was given.
    Quick,
    /// Read the whole index, to find the other spellings too.
    Complete,
}

/// The summaries of all entries, in [`BUCKETS`] buckets. An entry's target decides its bucket.
#[derive(Clone)]
pub struct EntryIndex {
    link: Arc<Link>,
    keys: Keys,
}

impl EntryIndex {
    pub(super) fn new(link: Arc<Link>, keys: Keys) -> EntryIndex {
        EntryIndex { link, keys }
    }

    fn index_keys<'a>(&self, bucket: u64, tags: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let tags = tags.into_iter().map(|tag| self.keys.tag(bucket, tag));
        [self.keys.index(bucket, "entries"), self.keys.index(bucket, "summaries")].into_iter().chain(tags).collect()
    }

    fn index_keys_of(&self, descriptor: &Descriptor) -> Vec<String> {
        self.index_keys(
            Selector::place(&Selector::plain_target(descriptor.target)) % BUCKETS,
            descriptor.tags.iter().copied(),
        )
    }

    pub(super) async fn add(&self, entry: &Entry, stamp: Position) -> Result<()> {
        let now = clock::now();
        let call = RedisCall::script(&INDEX, self.index_keys_of(&entry.descriptor()))
            .text(entry.id)
            .ms(entry.expires().since(now).max(Duration::from_millis(1)));
        self.link.send(call.bytes(Summary::of(entry, stamp, now, clock::unix_ms()).encode())).await.map(drop)
    }

    /// Removes an entry from the index, unless a newer version has replaced it.
    pub(super) async fn remove(&self, id: Id, version: u64, descriptor: &Descriptor<'_>) -> Result<()> {
        let call =
            RedisCall::script(&UNINDEX, self.index_keys_of(descriptor)).text(id).bytes(version.to_be_bytes().to_vec());
        self.link.send(call.class(CallClass::Bulk(0))).await.map(drop)
    }

    /// Calls `visit` once for each unexpired entry that matches any of the selectors. This may include purged entries.
    pub async fn visit(&self, selectors: &[Selector], search: Search, mut visit: impl FnMut(Summary)) -> Result<()> {
        let scans_all = selectors.iter().any(|selector| match selector {
            Selector::Prefix { .. } | Selector::Everything => true,
            Selector::Url { target, .. } => search == Search::Complete && Selector::has_other_spellings(target),
            Selector::UrlAndQueries { .. } | Selector::LongUrl { .. } => search == Search::Complete,
            Selector::Tag(_) | Selector::AllTags(_) => false,
        });
        for bucket in 0..BUCKETS {
            let mut seen = HashSet::new();
            let mut offer = |summary: Summary, wanted: &[Selector]| {
                let descriptor = summary.descriptor();
                if wanted.iter().any(|selector| selector.matches(&descriptor)) && seen.insert(summary.id) {
                    visit(summary);
                }
            };
            if scans_all {
                let keys = [self.index_keys(bucket, []), vec![self.keys.index(bucket, "entries")]].concat();
                self.scan(keys, |summary| offer(summary, selectors)).await?;
                continue;
            }
            for selector in selectors {
                let offer = |summary| offer(summary, std::slice::from_ref(selector));
                match selector {
                    Selector::Tag(tag) => self.scan(self.index_keys(bucket, [&**tag]), offer).await?,
                    Selector::AllTags(tags) => {
                        self.scan(self.index_keys(bucket, tags.iter().map(String::as_str)), offer).await?
                    }
                    Selector::Url { target, .. } | Selector::UrlAndQueries { target, .. }
                        if Selector::place(target) % BUCKETS == bucket =>
                    {
                        self.scan_target(target, bucket, offer).await?
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn scan(&self, keys: Vec<String>, mut offer: impl FnMut(Summary)) -> Result<()> {
        let (mut cursor, mut chosen) = (0, 0);
        loop {
            (cursor, chosen) = self
                .summaries(RedisCall::script(&SUMMARIES, keys.clone()).text(cursor).text(chosen), &mut offer)
                .await?;
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    async fn scan_target(&self, target: &str, bucket: u64, mut offer: impl FnMut(Summary)) -> Result<()> {
        let key = self.keys.target(target).ids();
        let ids =
            self.link.send(RedisCall::command("ZRANGE", &key).text(&key).text(0).text(-1).class(SCAN)).await?.list()?;
        for some in ids.chunks(500) {
            let call = RedisCall::script(&SUMMARIES, self.index_keys(bucket, [])).text(0).text(0);
            let call = some.iter().try_fold(call, |call, id| Ok(call.bytes(id.bytes()?.clone())))?;
            self.summaries(call, &mut offer).await?;
        }
        Ok(())
    }

    /// Runs one step of a scan. Returns the next cursor, and which of the sets the script chose to scan.
    async fn summaries(&self, call: RedisCall, offer: &mut impl FnMut(Summary)) -> Result<(u64, i64)> {
        let [cursor, chosen, found] = self.link.send(call.class(SCAN)).await?.array()?;
        found.list()?.iter().filter_map(|value| Summary::decode(value.bytes().ok()?)).for_each(offer);
        Ok((cursor.parse()?, chosen.int()?))
    }
}
