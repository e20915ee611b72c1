//! Routes that a database answers, against real PostgreSQL and MariaDB servers.

mod caching;
mod config;
pub mod database;
mod notifications;
mod pgbouncer;
mod pooling;
mod spellings;
mod values;
