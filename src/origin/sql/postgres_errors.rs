//! What the errors of PostgreSQL and its driver mean.

use std::error::Error as _;

use tokio_postgres::error::{DbError, Severity, SqlState};

use super::fault::{Fault, unquoted};
use crate::origin::Error;

/// The server's message without its detail and context, which quote rows and SQL.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => {
            let (message, code) = (error.message(), error.code().code());
            // A syntax error without a position is not in the query but in a value, such as a tsquery.
            let of_value = code.starts_with("22") || (code.starts_with("42") && error.position().is_none());
            format!("{} (SQLSTATE {code})", if of_value { unquoted(message, '"') } else { message.into() })
        }
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// Whether the connection has ended. A pooler reports the loss of its own connection to the server as a fatal error.
pub fn is_lost(error: &tokio_postgres::Error) -> bool {
    let is_fatal = |error: &DbError| error.parsed_severity() == Some(Severity::Fatal) || error.severity() == "FATAL";
    error.as_db_error().is_none_or(|error| is_fatal(error) || error.code().code().starts_with("57P"))
}

pub fn fault(error: tokio_postgres::Error) -> Fault {
    match error.code() {
        Some(&SqlState::QUERY_CANCELED) => Error::Timeout.into(),
        _ if is_lost(&error) => Fault::Outdated(Error::Broken(describe(&error))),
        _ => Error::Broken(describe(&error)).into(),
    }
}
