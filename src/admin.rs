//! The admin listener: health, metrics, inspection, purges and the dashboard.
//!
//! [`routes`] lists the paths. [`Admin`] checks who is asking, and then calls the handler, which has a file of its own.

mod access;
mod api;
mod dashboard;
mod entries;
mod explain;
mod input;
mod live;
mod purge;
mod rankings;
mod refresh;
mod response;
mod routes;
mod status;

pub use api::Admin;
