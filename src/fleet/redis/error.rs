//! The ways in which a connection or a call can fail.

use fred::error::ErrorKind;

use crate::config::RedisServer;
use crate::machine::Unavailable;

/// The result of a call, as seen from outside this module. The cause of a failure has already been logged.
pub type Result<T, E = Unavailable> = std::result::Result<T, E>;

/// What went wrong with one server. The text goes to the log and to `/status`.
#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    /// The server answered with this error, or it cannot be used for this reason.
    #[error("{0}")]
    Refused(String),
    #[error("the connection was lost")]
    Closed,
    #[error("the server does not answer")]
    TimedOut,
    /// The system reported this about the socket. Another address of the server may work.
    #[error("{0}")]
    Network(String),
    /// The lookup, TLS or the first commands failed.
    #[error("{0}")]
    Broken(String),
}

impl RedisError {
    /// Cuts off the arguments that Redis quotes for an unknown command, because for `AUTH` they hold the password.
    pub fn refused(error: &str) -> RedisError {
        RedisError::Refused(error.split(", with args").next().unwrap_or_default().into())
    }

    /// Adds the likely causes to the error of a connection that has not yet carried a command.
    pub fn during_handshake(self) -> RedisError {
        match self {
            RedisError::Closed => RedisError::Broken(
                "the server hung up on the first commands, as does a TLS port without rediss in the URL, or a \
                 proxy such as Twemproxy that cannot carry them"
                    .into(),
            ),
            error => error,
        }
    }
}

impl From<fred::error::Error> for RedisError {
    /// fred gives an I/O error only as its `Debug` text.
    fn from(error: fred::error::Error) -> RedisError {
        let details = error.details();
        let closed = ["ConnectionReset", "BrokenPipe", "UnexpectedEof", "Connection closed"];
        let after = |label| details.split_once(label).map(|(_, rest): (_, &str)| rest.trim_matches([' ', '"', '}']));
        match error.kind() {
            ErrorKind::Timeout => RedisError::TimedOut,
            ErrorKind::Canceled => RedisError::Closed,
            _ if closed.iter().any(|sign| details.contains(sign)) => RedisError::Closed,
            ErrorKind::IO | ErrorKind::Tls => match after("InvalidData, error:") {
                Some(cause) => RedisError::Broken(format!("TLS failed: {cause}")),
                None => RedisError::Network(after("message:").or(after("error:")).unwrap_or(details).into()),
            },
            _ => RedisError::refused(details),
        }
    }
}

impl From<Unavailable> for RedisError {
    fn from(_: Unavailable) -> RedisError {
        RedisError::Refused("the server's replies are not those of Redis".into())
    }
}

/// Why a master gave no reply to a call.
pub enum CallError {
    Unavailable,
    /// The call's slot now belongs to this other master.
    Moved(RedisServer),
    /// The call's slot is being migrated, so its keys are split between two masters.
    Moving,
}

impl CallError {
    /// Parses a `MOVED`, `ASK` or `TRYAGAIN` error. Returns `None` for any other error.
    pub fn redirection(error: &str) -> Option<CallError> {
        match error.split(' ').collect::<Vec<_>>()[..] {
            ["MOVED", _, server] => {
                let (host, port) = server.rsplit_once(':')?;
                Some(CallError::Moved(RedisServer { host: host.into(), port: port.parse().ok()? }))
            }
            ["ASK" | "TRYAGAIN", ..] => Some(CallError::Moving),
            _ => None,
        }
    }
}
