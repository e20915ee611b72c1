//! The names of all keys. Keys that one script uses share a hash tag, and so a Cluster slot.

use crate::policy::Id;

/// The index is spread over this many slots.
pub const BUCKETS: u64 = 8;

#[derive(Clone)]
pub struct Keys {
    /// The namespace and the stored format.
    prefix: String,
}

/// The keys of all entries of one target.
#[derive(Clone, Debug)]
pub struct Place {
    pub prefix: String,
}

impl Place {
    pub fn of(&self, id: Id, part: &str) -> String {
        format!("{}{id}:{part}", self.prefix)
    }

    /// The ids that have an entry or a lease here.
    pub fn ids(&self) -> String {
        format!("{}ids", self.prefix)
    }
}

impl Keys {
    pub fn new(namespace: &str) -> Keys {
        Keys { prefix: format!("{namespace}:1") }
    }

    fn key(&self, tag: impl std::fmt::Display, name: impl std::fmt::Display) -> String {
        format!("{}:{{{tag}}}:{name}", self.prefix)
    }

    /// `place` comes from [`crate::policy::Selector::place`].
    pub fn place(&self, place: u64) -> Place {
        Place { prefix: self.key(format_args!("{place:016x}"), "") }
    }

    pub fn fleet(&self, name: &str) -> String {
        self.key("fleet", name)
    }

    pub fn index(&self, bucket: u64, name: &str) -> String {
        self.key(format_args!("index{bucket}"), name)
    }

    pub fn tag(&self, bucket: u64, tag: &str) -> String {
        self.index(bucket, &format!("tag:{}", Id::of(&[tag.as_bytes()])))
    }

    pub fn jobs(&self, release: u64, name: &str) -> String {
        self.key("jobs", format_args!("{release:016x}:{name}"))
    }

    pub fn fills(&self, name: &str) -> String {
        self.key("fills", name)
    }

    pub fn window(&self, id: Id) -> String {
        self.key(id, "window")
    }

    pub fn ranking(&self, minute: &str) -> String {
        self.key("top", minute)
    }

    /// The hash tag for keys that are put on a chosen master.
    pub fn tag_of(number: u32) -> String {
        format!("m{number}")
    }

    pub fn replica(&self, tag: u32, id: Id) -> String {
        self.key(Keys::tag_of(tag), format_args!("{id}:replica"))
    }

    pub fn mark(&self, tag: u32) -> String {
        self.key(Keys::tag_of(tag), "mark")
    }

    /// Channels are shared by all database numbers, so the namespace is all that keeps services apart.
    pub fn channel(&self) -> String {
        format!("{}:ended", self.prefix)
    }
}
