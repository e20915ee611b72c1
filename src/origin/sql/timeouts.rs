//! The time limits that both kinds of database share, and that the config does not set.

use std::time::Duration;

/// How long after a query's timeout we go on waiting. If the server ends the query itself, the connection can be reused.
pub const GRACE: Duration = Duration::from_millis(250);
/// The idle time before a TCP keepalive probe, which finds connections whose server has gone without closing them.
pub const KEEPALIVE: Duration = Duration::from_secs(30);
