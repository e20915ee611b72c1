//! How much a run has done, and how much of that each check has seen.

macro_rules! counts {
    ($($field:ident: $label:literal,)+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Counts {
            $(pub $field: u64,)+
        }

        impl Counts {
            pub fn add(&mut self, other: &Counts) {
                $(self.$field += other.$field;)+
            }

            pub fn rows(&self) -> Vec<(&'static str, u64)> {
                vec![$(($label, self.$field)),+]
            }
        }
    };
}

counts! {
    scenarios: "scenarios",
    requests: "simulated requests",
    waited: "of them, not answered from memory at once",
    held_to_purge: "of them, held to a purge or a write",
    held_to_copy: "of them, held to be answered at once",
    stale: "of them, served stale",
    failed: "of them, failed with the origin",
    segmented: "of them, sent in segments and checked piece by piece",
    purged_midway: "of those, purged in mid-body",
    cut: "of those, cut",
    fetches: "origin requests",
    refetches: "of them, for missing segments",
    takeovers: "of those, after the downloading node was killed",
    watched_fills: "of them, held to one fill in the fleet",
    writes: "writes",
    confirmed_purges: "purges that answered 200",
    unconfirmed_purges: "purges that answered 202 or 503",
    faults: "faults",
}
