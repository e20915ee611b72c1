//! A bounded table of what was purged when.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;

use crate::policy::{Descriptor, Id, Purge, Selector, SortedTarget, Time, Verdict, host};

/// Soft purges of one URL, prefix or tag that are this close together are merged, and keep the time of the first.
const SAME_MOMENT: Duration = Duration::from_millis(100);

/// The purges that have been applied to one URL, prefix or tag.
#[derive(Default)]
struct Mark {
    /// The number of the latest hard purge; 0 for never.
    hard: u64,
    /// The number and time of each soft purge, oldest first. An entry's stale windows start at the first soft purge
    /// that came after its fetch.
    soft: Vec<(u64, Time)>,
}

/// One purge, as a mark records it.
#[derive(Clone, Copy)]
struct AppliedPurge {
    number: u64,
    at: Time,
    soft: bool,
}

impl Mark {
    /// Returns whether the mark is new or has grown.
    fn add(&mut self, AppliedPurge { number, at, soft }: AppliedPurge) -> bool {
        let is_new = self.latest() == 0;
        match self.soft.last_mut() {
            _ if !soft => self.hard = number,
            Some((last, when)) if at < *when + SAME_MOMENT => (*last, *when) = (number, at.min(*when)),
            _ => {
                self.soft.push((number, at));
                return true;
            }
        }
        is_new
    }

    fn latest(&self) -> u64 {
        self.soft.last().map_or(self.hard, |(number, _)| self.hard.max(*number))
    }

    fn verdict(&self, since: u64) -> Verdict {
        if self.hard > since {
            return Verdict::Purged;
        }
        let first_after = self.soft.get(self.soft.partition_point(|(number, _)| *number <= since));
        first_after.map_or(Verdict::Valid, |(_, at)| Verdict::Softened(Reverse(*at)))
    }
}

/// Something that a purge can select. The table keeps only a hash of it, so each purge takes the same few bytes. If two
/// hashes collide, too many entries are purged, but never too few.
#[derive(Hash)]
enum Name<'a> {
    Url(Host<'a>, &'a SortedTarget<'a>),
    LongUrl(Host<'a>, Id),
    /// A path with any query.
    Path(Host<'a>, &'a str),
    /// A path with any query that has this parameter.
    Parameter(Host<'a>, &'a str, &'a str),
    Prefix(Host<'a>, &'a [u8]),
    Tag(&'a str),
}

#[derive(Clone, Copy, Hash)]
enum Host<'a> {
    /// The purge named this host; empty if it named none.
    Named(&'a str),
    /// Each purge of a URL is also recorded under this, whatever its host. Entries that serve every host look here.
    Whichever,
}

/// Hashes of [`Name`]s.
type Names = SmallVec<[u64; 16]>;

#[derive(Default)]
struct Generation {
    named: HashMap<u64, Mark>,
    prefix_lengths: BTreeSet<usize>,
    /// Purges of the entries that have all of several names. Each set is stored under just one of its names: the one
    /// that had the fewest sets at the time.
    sets: HashMap<u64, Vec<(Vec<u64>, Mark)>>,
    everything: Mark,
    has_urls: bool,
    has_long_urls: bool,
    has_tags: bool,
    size: usize,
    latest: u64,
}

impl Generation {
    /// Records a purge of the entries that have all of these names. Returns whether the table has grown.
    fn mark(&mut self, names: &[u64], applied: AppliedPurge) -> bool {
        if let [name] = names {
            return self.named.entry(*name).or_default().add(applied);
        }
        let home = names.iter().copied().min_by_key(|name| self.sets.get(name).map_or(0, Vec::len));
        let mut mark = Mark::default();
        mark.add(applied);
        self.sets.entry(home.unwrap_or_default()).or_default().push((names.into(), mark));
        true
    }

    fn verdict(&self, names: &[u64], since: u64) -> Verdict {
        let alone = names.iter().filter_map(|name| self.named.get(name));
        let in_sets = names
            .iter()
            .filter_map(|name| self.sets.get(name))
            .flat_map(|sets| sets.iter().rev().take_while(|(_, mark)| mark.latest() > since))
            .filter(|(set, _)| set.iter().all(|name| names.contains(name)))
            .map(|(_, mark)| mark);
        alone.chain(in_sets).map(|mark| mark.verdict(since)).fold(self.everything.verdict(since), Verdict::max)
    }
}

/// The table has two generations. When the newer one is full, the older one is dropped and a new one begins.
pub struct PurgeTable {
    generations: [Generation; 2],
    per_generation: usize,
    /// The number of the latest purge that has been dropped. An entry that was last checked before it counts as purged.
    floor: u64,
    hasher: RandomState,
}

impl PurgeTable {
    pub fn new(per_generation: usize) -> PurgeTable {
        PurgeTable { generations: Default::default(), per_generation, floor: 0, hasher: RandomState::default() }
    }

    /// Records a purge that was made at the time `at`. Returns true if this began a new generation. All entries should
    /// then be checked before the next one begins, or they will count as purged.
    pub fn add(&mut self, purge: &Purge, number: u64, at: Time) -> bool {
        let full = self.generations[0].size >= self.per_generation;
        if full {
            self.floor = std::mem::take(&mut self.generations[1]).latest;
            self.generations.swap(0, 1);
        }
        let (generation, applied) = (&mut self.generations[0], AppliedPurge { number, at, soft: purge.soft });
        let hash = |name: Name| self.hasher.hash_one(name);
        let one = |name: Name| Names::from_elem(hash(name), 1);
        let mut on_host = |host: &str, names: &dyn Fn(Host) -> Names| {
            let grown = [Host::Named(host), Host::Whichever].map(|host| generation.mark(&names(host), applied));
            generation.has_urls = true;
            usize::from(grown.contains(&true))
        };
        let growth = match &purge.selector {
            Selector::Url { host, target } => {
                let target = Selector::compared_target(target);
                on_host(host, &|host| one(Name::Url(host, &SortedTarget::new(&target))))
            }
            Selector::UrlAndQueries { host, target } => match SortedTarget::new(&Selector::compared_target(target)) {
                SortedTarget { path, parameters } if parameters.is_empty() => {
                    on_host(host, &|host| one(Name::Path(host, path)))
                }
                SortedTarget { path, parameters } => on_host(host, &|host| {
                    parameters.iter().map(|parameter| hash(Name::Parameter(host, path, parameter))).collect()
                }),
            },
            Selector::LongUrl { host, digest, .. } => {
                let growth = on_host(host, &|host| one(Name::LongUrl(host, *digest)));
                generation.has_long_urls = true;
                growth
            }
            Selector::Prefix { host, target } => {
                let target = Selector::compared_target(target);
                let growth = on_host(host, &|host| one(Name::Prefix(host, target.as_bytes())));
                generation.prefix_lengths.insert(target.len());
                growth
            }
            Selector::Tag(tag) => {
                generation.has_tags = true;
                generation.mark(&one(Name::Tag(tag)), applied).into()
            }
            Selector::AllTags(tags) => {
                generation.has_tags = true;
                generation.mark(&tags.iter().map(|tag| hash(Name::Tag(tag))).collect::<Names>(), applied);
                tags.len()
            }
            Selector::Everything => usize::from(generation.everything.add(applied) && purge.soft),
        };
        generation.size += growth;
        generation.latest = number;
        full
    }

    pub fn latest(&self) -> u64 {
        self.generations[0].latest
    }

    /// What the purges after number `since` mean for this entry.
    pub fn verdict(&self, descriptor: &Descriptor, since: u64) -> Verdict {
        if since < self.floor {
            return Verdict::Purged;
        }
        let recent = self.generations.iter().filter(|generation| generation.latest > since);
        let verdicts = recent.map(|generation| generation.verdict(&self.names(generation, descriptor), since));
        verdicts.max().unwrap_or(Verdict::Valid)
    }

    /// Every name under which this generation may have marked the entry.
    fn names(&self, generation: &Generation, descriptor: &Descriptor) -> Names {
        let mut names = Names::new();
        let mut add = |name: Name| names.push(self.hasher.hash_one(name));
        if generation.has_tags {
            descriptor.tags.iter().for_each(|tag| add(Name::Tag(tag)));
        }
        if generation.has_urls {
            let target = Selector::compared_target(Selector::plain_target(descriptor.target));
            let sorted = SortedTarget::new(&target);
            let is_long = generation.has_long_urls && target.len() > Selector::LONGEST_WRITTEN;
            let digest = is_long.then(|| sorted.digest());
            let (own, forwarded) = (host::normalized(descriptor.host), host::normalized(descriptor.forwarded_host));
            let named = [Host::Named(""), Host::Named(&own), Host::Named(&forwarded)];
            let hosts =
                if own.is_empty() { &[Host::Whichever] } else { &named[..2 + usize::from(!forwarded.is_empty())] };
            for &host in hosts {
                add(Name::Url(host, &sorted));
                add(Name::Path(host, sorted.path));
                sorted.parameters.iter().for_each(|parameter| add(Name::Parameter(host, sorted.path, parameter)));
                digest.inspect(|digest| add(Name::LongUrl(host, *digest)));
                for &length in generation.prefix_lengths.range(..=target.len()) {
                    add(Name::Prefix(host, &target.as_bytes()[..length]));
                }
            }
        }
        names
    }
}

#[cfg(test)]
mod tests;
