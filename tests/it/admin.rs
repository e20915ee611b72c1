//! The admin API, apart from purging and refreshing.

mod access;
mod explain;
mod index;
mod watching;
