//! A bounded table of what was purged when.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::policy::{About, Purge, Selector, Verdict};

/// The numbers of the latest hard and soft purge of something; 0 for never.
#[derive(Clone, Copy, Default)]
struct Mark {
    hard: u64,
    soft: u64,
}

impl Mark {
    fn verdict(self, since: u64) -> Verdict {
        match self {
            Mark { hard, .. } if hard > since => Verdict::Purged,
            Mark { soft, .. } if soft > since => Verdict::Softened,
            _ => Verdict::Valid,
        }
    }
}

/// Marks are filed under a hash of this, so each takes the same few bytes. A collision purges more, never less.
#[derive(Hash)]
enum Name<'a> {
    Url(Host<'a>, &'a [u8]),
    Prefix(Host<'a>, &'a [u8]),
    Tag(&'a str),
}

#[derive(Clone, Copy, Hash)]
enum Host<'a> {
    /// The purge named this host; empty if it named none.
    Named(&'a str),
    /// The purge named whichever host: the mark for entries that serve every host.
    Whichever,
}

#[derive(Default)]
struct Generation {
    named: HashMap<u64, Mark>,
    prefix_lengths: BTreeSet<usize>,
    /// Each set of tags lies under the one of them that had the fewest sets.
    sets: HashMap<u64, Vec<(Vec<u64>, Mark)>>,
    everything: Mark,
    has_urls: bool,
    has_tags: bool,
    size: usize,
    latest: u64,
}

/// Two generations: when the newer is full, the older is forgotten.
pub struct Marks {
    generations: [Generation; 2],
    per_generation: usize,
    /// The latest purge that is forgotten. What is older than that cannot be vouched for.
    floor: u64,
    hasher: RandomState,
}

impl Marks {
    pub fn new(per_generation: usize) -> Marks {
        Marks { generations: Default::default(), per_generation, floor: 0, hasher: RandomState::default() }
    }

    /// Returns true if it began a new generation. Entries must be checked before it does so again.
    pub fn add(&mut self, purge: &Purge, number: u64) -> bool {
        let full = self.generations[0].size >= self.per_generation;
        if full {
            self.floor = std::mem::take(&mut self.generations[1]).latest;
            self.generations.swap(0, 1);
        }
        let (generation, hasher) = (&mut self.generations[0], &self.hasher);
        let set = |mark: &mut Mark| *(if purge.soft { &mut mark.soft } else { &mut mark.hard }) = number;
        let before = generation.named.len();
        let mut name = |name: Name| set(generation.named.entry(hasher.hash_one(name)).or_default());
        match &purge.selector {
            Selector::Url { host, target } => {
                [Host::Named(host), Host::Whichever]
                    .into_iter()
                    .for_each(|host| name(Name::Url(host, target.as_bytes())));
                generation.has_urls = true;
            }
            Selector::Prefix { host, target } => {
                [Host::Named(host), Host::Whichever]
                    .into_iter()
                    .for_each(|host| name(Name::Prefix(host, target.as_bytes())));
                generation.prefix_lengths.insert(target.len());
            }
            Selector::Tag(tag) => {
                name(Name::Tag(tag));
                generation.has_tags = true;
            }
            Selector::AllTags(tags) => {
                let tags: Vec<_> = tags.iter().map(|tag| hasher.hash_one(Name::Tag(tag))).collect();
                let home = tags
                    .iter()
                    .copied()
                    .min_by_key(|tag| generation.sets.get(tag).map_or(0, Vec::len))
                    .unwrap_or_default();
                let mut mark = Mark::default();
                set(&mut mark);
                generation.size += tags.len();
                generation.sets.entry(home).or_default().push((tags, mark));
                generation.has_tags = true;
            }
            Selector::Everything => set(&mut generation.everything),
        }
        generation.size += usize::from(generation.named.len() > before);
        generation.latest = number;
        full
    }

    pub fn latest(&self) -> u64 {
        self.generations[0].latest
    }

    /// What the purges after number `since` mean for this entry.
    pub fn verdict(&self, about: &About, since: u64) -> Verdict {
        if since < self.floor {
            return Verdict::Purged;
        }
        let recent = self.generations.iter().filter(|generation| generation.latest > since);
        recent.map(|generation| self.search(generation, about, since)).max().unwrap_or(Verdict::Valid)
    }

    fn search(&self, generation: &Generation, about: &About, since: u64) -> Verdict {
        let mut worst = generation.everything.verdict(since);
        let mut consider =
            |mark: Option<&Mark>| worst = worst.max(mark.map_or(Verdict::Valid, |mark| mark.verdict(since)));
        if generation.has_urls || !generation.prefix_lengths.is_empty() {
            let target = Selector::plain_target(about.target);
            let (own, forwarded) = (Selector::plain_host(about.host), Selector::plain_host(about.forwarded_host));
            let named = [Host::Named(""), Host::Named(&own), Host::Named(&forwarded)];
            let hosts =
                if own.is_empty() { &[Host::Whichever] } else { &named[..2 + usize::from(!forwarded.is_empty())] };
            for &host in hosts {
                let prefixes = generation
                    .prefix_lengths
                    .range(..=target.len())
                    .map(|&length| Name::Prefix(host, &target.as_bytes()[..length]));
                for name in prefixes.chain([Name::Url(host, target.as_bytes())]) {
                    consider(generation.named.get(&self.hasher.hash_one(name)));
                }
            }
        }
        if generation.has_tags {
            let tags: smallvec::SmallVec<[u64; 8]> =
                about.tags.iter().map(|tag| self.hasher.hash_one(Name::Tag(tag))).collect();
            for tag in &tags {
                consider(generation.named.get(tag));
                let sets = generation
                    .sets
                    .get(tag)
                    .into_iter()
                    .flatten()
                    .rev()
                    .take_while(|(_, mark)| mark.verdict(since) != Verdict::Valid);
                sets.filter(|(set, _)| set.iter().all(|tag| tags.contains(tag)))
                    .for_each(|(_, mark)| consider(Some(mark)));
            }
        }
        worst
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_table_agrees_with_matching_each_purge_in_turn() {
        let mut rng = StdRng::seed_from_u64(7);
        let (hosts, targets, tags) =
            (["", "a", "A:80", "b"], ["/", "/x", "/%78", "/x/1", "/x?q", "/y"], ["t", "t/1", "中文", "{a}*"]);
        for _ in 0..300 {
            let mut marks = Marks::new(4);
            let mut log = Vec::new();
            for number in 1..=8 {
                let (host, target) = (hosts.choose(&mut rng).unwrap(), targets.choose(&mut rng).unwrap());
                let selector = match rng.random_range(0..21) {
                    0..5 => Selector::url(host, target),
                    5..10 => Selector::prefix(host, target),
                    10..15 => Selector::Tag(tags.choose(&mut rng).unwrap().to_string()),
                    15..20 => Selector::AllTags(tags.sample(&mut rng, 2).map(|tag| tag.to_string()).collect()),
                    _ => Selector::Everything,
                };
                log.push(Purge { selector, soft: rng.random() });
                marks.add(&log[number - 1], number as u64);
            }
            for since in 0..=log.len() {
                let about = About {
                    host: hosts.choose(&mut rng).unwrap(),
                    forwarded_host: hosts.choose(&mut rng).unwrap(),
                    target: targets.choose(&mut rng).unwrap(),
                    tags: tags.sample(&mut rng, 2).copied().collect(),
                    ..Default::default()
                };
                let matching = log[since..].iter().filter(|purge| purge.selector.matches(&about));
                let expected = matching.map(|purge| if purge.soft { Verdict::Softened } else { Verdict::Purged }).max();
                let expected =
                    if (since as u64) < marks.floor { Verdict::Purged } else { expected.unwrap_or(Verdict::Valid) };
                assert_eq!(marks.verdict(&about, since as u64), expected, "{about:?} after {:?}", &log[since..]);
            }
        }
    }

    #[test]
    fn what_is_older_than_the_table_counts_as_purged() {
        let mut marks = Marks::new(2);
        for number in 1..=5 {
            marks.add(&Purge { selector: Selector::Tag(number.to_string()), soft: false }, number);
        }
        assert_eq!(marks.verdict(&About::default(), 1), Verdict::Purged);
        assert_eq!(marks.verdict(&About::default(), 2), Verdict::Valid);
    }
}
