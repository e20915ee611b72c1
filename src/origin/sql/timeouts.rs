//! The time limits that both kinds of database share, and that the config does not set.

use std::time::Duration;

/// The extra wait after a query's timeout. If the server ends the query in this time, the connection can be reused.
pub const GRACE: Duration = Duration::from_millis(250);
/// The idle time before a TCP keepalive probe, which finds connections whose server has gone without closing them.
pub const KEEPALIVE: Duration = Duration::from_secs(30);
