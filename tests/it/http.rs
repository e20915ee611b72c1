//! HTTP beyond a plain GET: what the cache does with it, and what passes through.

mod clients;
pub mod codings;
mod conformance;
mod directives;
mod framing;
mod hits;
mod http2;
pub mod manual;
pub mod origins;
mod ranges;
mod searches;
mod targets;
mod tunnels;
mod uploads;
