//! The ways in which a query can fail, on either kind of database.

use crate::origin::Error;

/// Why a query gave no rows to send.
pub enum Fault {
    /// The value of the parameter at this position is not valid for the type that the query compares it with.
    Value(usize),
    /// The connection or its prepared statement has outlived the server or the schema, so another try may work.
    Outdated(Error),
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Final(error)
    }
}

/// Removes the quoted part of a server's error message, because it may hold a client's secret, a row or SQL.
pub fn unquoted(message: &str, quote: char) -> String {
    let Some((before, rest)) = message.split_once(quote) else { return message.into() };
    format!("{before}…{}", rest.rsplit_once(quote).map_or("", |(_, after)| after))
}
