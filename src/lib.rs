//! A caching sidecar proxy: the nodes of a fleet share Redis and ask the origin once.
//!
//! The library exists for the binary and its tests, and is no stable interface.
//! Each module imports only those below it:
//!
//! | module | job |
//! |---|---|
//! | [`cli`] | arguments and subcommands |
//! | [`server`] | wiring, listeners, reload, drain |
//! | [`admin`] | health, metrics, inspection, the dashboard |
//! | [`proxy`] | one request: look it up, and respond or pass it on |
//! | [`purge`] | applies, logs and confirms purges |
//! | [`refresh`] | the queues' workers, and schedules |
//! | [`fill`] | one fetch per key: flight, lease, origin limits |
//! | [`origin`] | fetching |
//! | [`fleet`] | everything in Redis |
//! | [`machine`] | the fill and the purge log as state machines, with no I/O |
//! | [`memory`] | this node's entries, and its table of purges |
//! | [`bodies`], [`paced`] | where bodies lie, and how much memory they may take |
//! | [`metrics`], [`events`], [`clock`], [`body`], [`tls`], [`names`], [`blocking`] | what the modules above share |
//! | [`config`] | YAML and flags in, validated rules out |
//! | [`policy`] | the rules of caching, with no I/O |

#![allow(rustdoc::private_intra_doc_links, reason = "the table is for readers of the source")]

// Only what the binary and the tests name is public, so that the compiler finds dead code in the rest.
mod admin;
mod blocking;
mod bodies;
pub mod body;
pub mod cli;
mod clock;
pub mod config;
mod events;
mod fill;
pub mod fleet;
pub mod machine;
pub mod memory;
mod metrics;
mod names;
mod origin;
mod paced;
pub mod policy;
mod proxy;
mod purge;
mod refresh;
mod server;
mod tls;
