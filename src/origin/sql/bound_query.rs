//! A route's query together with the values of one request.

use std::time::Duration;

use super::rows::Rows;
use crate::policy::sql::Query;

#[derive(Clone, Copy)]
pub struct BoundQuery<'a> {
    pub query: &'a Query,
    /// The values of each of the query's `params`. An empty list stands for NULL.
    pub bindings: &'a [Vec<String>],
    /// The largest result that is allowed, in bytes of JSON.
    pub entry_size: usize,
    pub timeout: Duration,
}

impl BoundQuery<'_> {
    /// An empty result, to which the rows are added as they arrive.
    pub fn rows(&self) -> Rows {
        Rows::new(self.query.returns, self.entry_size)
    }
}
