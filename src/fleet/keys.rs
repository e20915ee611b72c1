//! The names of all keys in Redis. The keys that one script uses share a hash tag, so a Cluster keeps them in one slot.

use crate::policy::{Id, Selector};

/// The index is spread over this many slots.
pub const BUCKETS: u64 = 8;

#[derive(Clone)]
pub struct Keys {
    /// The namespace and the stored format.
    prefix: String,
}

/// The keys of all entries of one request target. They are in one slot.
#[derive(Clone, Debug)]
pub struct TargetKeys {
    pub prefix: String,
}

impl TargetKeys {
    /// The key of one part of an entry, such as its value or its lease.
    pub fn of(&self, id: Id, part: &str) -> String {
        format!("{}{id}:{part}", self.prefix)
    }

    /// The key of the set of ids that have an entry or a lease under this target.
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

    /// The keys of a target that is already in the form of [`Selector::plain_target`].
    pub fn target(&self, plain_target: &str) -> TargetKeys {
        TargetKeys { prefix: self.key(format_args!("{:016x}", Selector::place(plain_target)), "") }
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

    /// A key of the segments of large bodies.
    pub fn large(&self, name: &str) -> String {
        self.key("large", name)
    }

    pub fn window(&self, id: Id) -> String {
        self.key(id, "window")
    }

    pub fn ranking(&self, minute: &str) -> String {
        self.key("top", minute)
    }

    /// The hash tag for keys that must be on one chosen master. The layout knows a suitable number for each master.
    pub fn master_tag(number: u32) -> String {
        format!("m{number}")
    }

    pub fn replica(&self, tag: u32, id: Id) -> String {
        self.key(Keys::master_tag(tag), format_args!("{id}:replica"))
    }

    /// The key by which a node notices that a master has lost its data.
    pub fn marker(&self, tag: u32) -> String {
        self.key(Keys::master_tag(tag), "mark")
    }

    /// The channel that announces ended leases. All database numbers share their channels, so only the namespace keeps
    /// two services apart.
    pub fn channel(&self) -> String {
        format!("{}:ended", self.prefix)
    }
}
