//! Which entries exist, by tag. It serves listings, counts and reclaiming. No answer to a client depends on it.

use std::collections::HashSet;
use std::time::Duration;

use super::call::{Call, Pace, Script, script};
use super::keys::BUCKETS;
use super::{Fleet, Result};
use crate::clock;
use crate::policy::stored::Summary;
use crate::policy::{Descriptor, Entry, Id, Position, Selector};

static INDEX: Script = script!("index");
static UNINDEX: Script = script!("unindex");
static SUMMARIES: Script = script!("summaries");

const SCAN: Pace = Pace::Bulk(8 << 20);

/// How to find the entries of a URL that has other spellings, such as another order of its parameters.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Only under the spelling that was given.
    Quick,
    /// By reading the whole index.
    Complete,
}

impl Fleet {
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

    pub(super) async fn index(&self, entry: &Entry, stamp: Position) -> Result<()> {
        let now = clock::now();
        let call = Call::script(&INDEX, self.index_keys_of(&entry.descriptor()))
            .text(entry.id)
            .ms(entry.expires().since(now).max(Duration::from_millis(1)));
        self.link.send(call.bytes(Summary::of(entry, stamp, now, clock::unix_ms()).encode())).await.map(drop)
    }

    pub(super) async fn unindex(&self, id: Id, version: u64, descriptor: &Descriptor<'_>) -> Result<()> {
        let call =
            Call::script(&UNINDEX, self.index_keys_of(descriptor)).text(id).bytes(version.to_be_bytes().to_vec());
        self.link.send(call.pace(Pace::Bulk(0))).await.map(drop)
    }

    /// Shows `visit` each unexpired entry that any of the selectors matches, once. Purged entries may be among them.
    pub async fn visit(&self, selectors: &[Selector], search: Search, mut visit: impl FnMut(Summary)) -> Result<()> {
        let scans_all = selectors.iter().any(|selector| match selector {
            Selector::Prefix { .. } | Selector::Everything => true,
            Selector::Url { target, .. } => search == Search::Complete && target.contains('&'),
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
                        self.scan_place(Selector::place(target), offer).await?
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
            (cursor, chosen) =
                self.summaries(Call::script(&SUMMARIES, keys.clone()).text(cursor).text(chosen), &mut offer).await?;
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    async fn scan_place(&self, place: u64, mut offer: impl FnMut(Summary)) -> Result<()> {
        let key = self.keys.place(place).ids();
        let ids = self.link.send(Call::command("ZRANGE", &key).text(&key).text(0).text(-1).pace(SCAN)).await?.list()?;
        for some in ids.chunks(500) {
            let call = Call::script(&SUMMARIES, self.index_keys(place % BUCKETS, [])).text(0).text(0);
            let call = some.iter().try_fold(call, |call, id| Ok(call.bytes(id.bytes()?.clone())))?;
            self.summaries(call, &mut offer).await?;
        }
        Ok(())
    }

    /// Returns where the scan goes on, and over which of its sets.
    async fn summaries(&self, call: Call, offer: &mut impl FnMut(Summary)) -> Result<(u64, i64)> {
        let [cursor, chosen, found] = self.link.send(call.pace(SCAN)).await?.array()?;
        found.list()?.iter().filter_map(|value| Summary::decode(value.bytes().ok()?)).for_each(offer);
        Ok((cursor.parse()?, chosen.int()?))
    }
}
