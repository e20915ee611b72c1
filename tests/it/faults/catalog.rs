//! What the origin serves. Each body is computed from its URL, variant, user and version, so
//! a client can check every byte.

use std::sync::LazyLock;

use rand::prelude::*;

use crate::support::Serving;

pub const ITEMS: usize = 16;
/// Items also carry the tag `column:N`, where N is their id modulo this, so that one purge can cover many kinds.
pub const COLUMNS: usize = 4;
pub const LANGUAGES: [&str; 3] = ["en", "de", "fr"];
pub const USERS: [&str; 4] = ["ann", "bob", "eve", "joe"];
/// Stands for no user, or no variant.
pub const NONE: &str = "-";

/// The answer to a signed request is never kept in segments, so a chunked one that is too long is relayed.
const SIGNATURE: &str = "?signature=abc";

pub const CONFIG: &str = "
limits: {entry_size: 10752KiB}
defaults: {key: {ignore_headers: [X-Read]}}
routes:
  - {name: keyed, path: '/keyed/{id}', credentials: key}
  - {name: intermittent, path: '/intermittent/{id}', null_ttl: 1m}
  - {name: missing, path: '/missing/{id}', null_ttl: 2s}
  - {name: public, path: '/public/{id}', tags: ['public:{id}']}
  - {name: probe, path: '/probe/{id}', params: {id: int}}
";

/// A kind of URL. Those in `Kind::PURGED`, and then `Segmented`, must come first, because they index the table of versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// The same for every user, and marked `public`.
    Public,
    /// Names its user, and is stored only for clients without credentials.
    Guarded,
    /// Names its user, and is stored separately for each user.
    Keyed,
    /// Expires all the time, with short stale windows.
    ShortLived,
    Varied,
    Gzipped,
    Large,
    Chunked,
    /// A 404 in every other version.
    Intermittent,
    /// 10 MiB, so it is kept in segments. Its id says how it is [served](Serving). Only the drills read and change it.
    Segmented,
    /// Refreshed all the time, and never purged by name.
    Hot,
    /// A new URL a few times a second, which all readers want at once.
    Herd,
    /// A 404 on ever-new URLs.
    Missing,
    /// Above `limits.entry_size`. Only the drills read it.
    Oversized,
    Private,
    NoStore,
    Cookie,
    /// States no freshness.
    Plain,
}

use Kind::*;

impl Kind {
    pub const PURGED: [Kind; 9] = [Public, Guarded, Keyed, ShortLived, Varied, Gzipped, Large, Chunked, Intermittent];

    pub fn choose(rng: &mut StdRng) -> Kind {
        match rng.random_range(0..1000) {
            0..280 => Public,
            280..320 => Guarded,
            320..420 => Keyed,
            420..520 => ShortLived,
            520..640 => Varied,
            640..680 => Gzipped,
            680..685 => Large,
            685..705 => Chunked,
            705..765 => Intermittent,
            765..905 => Hot,
            905..955 => Herd,
            955..966 => Missing,
            other => [Private, NoStore, Cookie, Plain][other % 4],
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn cache_control(self) -> Option<&'static str> {
        Some(match self {
            Public => "public, max-age=600",
            ShortLived => "max-age=1, stale-while-revalidate=1, stale-if-error=1",
            Hot => "max-age=2, stale-while-revalidate=600",
            Herd => "max-age=3, stale-if-error=0",
            Private => "private, max-age=600",
            NoStore => "no-store",
            Plain | Missing | Intermittent => return None,
            _ => "max-age=600",
        })
    }

    pub fn names_user(self) -> bool {
        matches!(self, Guarded | Keyed) || self.is_never_stored()
    }

    pub fn is_never_stored(self) -> bool {
        matches!(self, Private | NoStore | Cookie | Plain)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub kind: Kind,
    pub id: usize,
}

impl Item {
    pub const VERSIONED: usize = (Segmented as usize + 1) * ITEMS;

    /// All the items that the writers change.
    pub fn all_versioned() -> impl Iterator<Item = Item> {
        Kind::PURGED.into_iter().flat_map(|kind| (0..ITEMS).map(move |id| Item { kind, id }))
    }

    pub fn parse(path: &str) -> Option<Item> {
        let (kind, id) = path.trim_end_matches(SIGNATURE).strip_prefix('/')?.split_once('/')?;
        Some(Item { kind: kind.parse().ok()?, id: id.parse().ok()? })
    }

    pub fn path(self) -> String {
        let query = if self.kind == Oversized && self.id == 0 { SIGNATURE } else { "" };
        format!("/{}/{}{query}", self.kind.name(), self.id)
    }

    pub fn served_as(serving: Serving) -> Item {
        Item { kind: Segmented, id: serving as usize }
    }

    pub fn serving(self) -> Option<Serving> {
        (self.kind == Segmented).then(|| Serving::ALL[self.id])
    }

    /// Its index in a table of versions. Only the kinds that are purged have one.
    pub fn version_index(self) -> Option<usize> {
        Some(self.kind as usize * ITEMS + self.id).filter(|_| self.kind as usize <= Segmented as usize)
    }
}

/// One representation of an item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Content<'a> {
    pub item: Item,
    pub variant: &'a str,
    pub user: &'a str,
    pub version: u64,
}

impl<'a> Content<'a> {
    pub fn parse(label: &'a str) -> Option<Content<'a>> {
        let mut words = label.split(':');
        let (item, variant, user) = (Item::parse(words.next()?)?, words.next()?, words.next()?);
        Some(Content { item, variant, user, version: words.next()?.parse().ok()? })
    }

    pub fn label(&self) -> String {
        format!("/{}/{}:{}:{}:{}", self.item.kind.name(), self.item.id, self.variant, self.user, self.version)
    }

    pub fn status(&self) -> u16 {
        if self.item.kind == Missing || (self.item.kind == Intermittent && self.version % 2 == 1) { 404 } else { 200 }
    }

    /// The label, its checksum, and filler bytes from an offset that depends on the checksum.
    pub fn body(&self) -> Vec<u8> {
        static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let mut bytes = vec![0; 1 << 20];
            StdRng::seed_from_u64(0).fill_bytes(&mut bytes);
            bytes.iter().map(|byte| b'a' + byte % 16).collect()
        });
        let length = match self.item.kind {
            Gzipped => 1100,
            Chunked => 40_000,
            Large => 200_000,
            Segmented => 10 << 20,
            Oversized => 11 << 20,
            _ => 300,
        };
        let label = self.label();
        let checksum = crc32fast::hash(label.as_bytes());
        // A long body repeats its filler. The period is a prime, so no two of its segments are alike.
        let (first_line, filler) =
            (format!("{label} {checksum:08x}\n"), &FILLER[checksum as usize % 400_000..][..599_999]);
        let mut pieces = vec![filler; length / filler.len()];
        pieces.insert(0, first_line.as_bytes());
        pieces.push(&filler[..length % filler.len()]);
        pieces.concat()
    }
}
