//! Black-box tests of the `herdgate` binary. They form one test binary, so that it is linked once.

pub mod support;

mod admin;
mod answers;
mod applications;
mod cli;
mod conditionals;
mod config;
#[cfg(target_os = "linux")]
mod connections;
mod credentials;
mod damage;
mod dashboard;
mod deploy;
mod deployments;
mod faults;
mod fleet;
mod flight;
mod freshness;
mod http;
mod keys;
mod large_entries;
mod layout;
mod lifecycle;
mod limits;
mod links;
mod operations;
mod protection;
mod proxying;
mod purge;
mod real_programs;
mod redis_outage;
mod reload;
mod routes;
mod segments;
mod sql;
mod stale;
mod stored_format;
mod streaming;
mod tiers;
