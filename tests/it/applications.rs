//! Real frameworks behind the proxy. The sites are in `tests/applications`, and `tests/run` installs them.
//!
//! Each application has one script of guests and signed-in users. The script runs twice, each time on a fresh
//! instance: first straight against the application, and then through two nodes. The answers must agree.

mod answer;
mod application;
mod browser;
mod comparison;
mod cookies;
mod django;
mod graphql;
mod next;
mod step;
