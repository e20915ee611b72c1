//! A result's JSON as it grows, within the bounds of its route.

use crate::origin::Error;
use crate::policy::sql::Returns;

pub struct Rows {
    json: Vec<u8>,
    count: usize,
    returns: Returns,
    limit: usize,
}

impl Rows {
    pub fn new(returns: Returns, limit: usize) -> Rows {
        Rows { json: if returns == Returns::Many { b"[".into() } else { Vec::new() }, count: 0, returns, limit }
    }

    /// `write` appends one object.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>) -> Result<(), Error> {
        match (self.count, self.returns) {
            (0, _) => {}
            (_, Returns::One) => {
                return Err(Error::Broken("the query gave several rows, and says returns: one".into()));
            }
            (_, Returns::Many) => self.json.push(b','),
        }
        self.count += 1;
        write(&mut self.json)?;
        if self.json.len() + usize::from(self.returns == Returns::Many) > self.limit {
            return Err(Error::Broken("the query's result is larger than limits.entry_size".into()));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.json.extend((self.returns == Returns::Many).then_some(b']'));
        // The memory tier counts an entry by its length.
        self.json.shrink_to_fit();
        self.json
    }
}

/// The complete result of a query.
pub struct QueryResult {
    pub json: Vec<u8>,
    pub is_empty: bool,
    /// False if the server read a text as a value with another folded form, such as `yes` as `true`. A purge of that
    /// value would miss the result.
    pub is_purgeable: bool,
}

impl QueryResult {
    pub fn new(rows: Rows, is_purgeable: bool) -> QueryResult {
        QueryResult { is_empty: rows.is_empty(), json: rows.finish(), is_purgeable }
    }
}
