//! Whether a server can do what herdgate needs, and whether it still has what it was given.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::call::{Call, Reply, Script, script};
use super::connection::{Connection, Fault};
use super::master::{Missed, Shared};
use super::{Unavailable, replicas};
use crate::clock;
use crate::policy::Time;

static PERMITTED: Script = script!(when_full "permitted");
static MARK: Script = script!(when_full "server", "mark");

/// The first with flags in scripts.
const OLDEST_VERSION: u32 = 7;
/// After a loss, replicas on other masters may outlive their entries by this long.
const DOUBTED_FOR: Duration = replicas::LONGEST_LIFE;

impl From<Unavailable> for Fault {
    fn from(_: Unavailable) -> Fault {
        Fault::Refused("the server's replies are not those of Redis".into())
    }
}

/// Fails with the reason why the server is of no use. `key` is one that lies on it.
pub async fn admit(connection: &Connection, shared: &Shared, key: String) -> Result<(), Fault> {
    let info = connection.ask(&Call::command("INFO", ""), shared.patience()).await?;
    unfit(info.text()?, shared.clustered).map_or(Ok(()), |reason| Err(Fault::Refused(reason)))?;
    if shared.clustered {
        let state = connection.ask(&Call::command("CLUSTER", "").text("INFO"), shared.patience()).await?;
        if !state.text()?.contains("cluster_state:ok") {
            return Err(Fault::Refused("the server says that the Cluster is down".into()));
        }
    }
    let call = Call::script(&PERMITTED, [key]).text(shared.keys.channel());
    let Some(denied) = ask_here(connection, shared, &call).await? else { return Ok(()) };
    match denied.text()? {
        "" => Ok(()),
        denied => Err(Fault::Refused(format!("the ACL user lacks these commands, or their keys or channel: {denied}"))),
    }
}

fn unfit(info: &str, clustered: bool) -> Option<String> {
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let version = field("redis_version").unwrap_or_default();
    Some(if version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|m: u32| m < OLDEST_VERSION) {
        format!("Redis {version} is too old: herdgate needs {OLDEST_VERSION}.0 or later")
    } else if field("sentinel_masters").is_some() {
        "this is a Sentinel: start the URL with redis-sentinel:// or rediss-sentinel://".into()
    } else if field("cluster_enabled") == Some("1") && !clustered {
        "this is a Cluster node: start the URL with redis-cluster:// or rediss-cluster://".into()
    } else if field("role") == Some("slave") {
        "this server is a read-only copy of a master".into()
    } else if field("loading") == Some("1") {
        "the server is loading its data".into()
    } else {
        return None;
    })
}

/// `None` if the call's slot is leaving this master, or has left.
async fn ask_here(connection: &Connection, shared: &Shared, call: &Call) -> Result<Option<Reply>, Fault> {
    match connection.ask(call, shared.patience()).await {
        Err(Fault::Refused(error)) if Missed::redirection(&error).is_some() => {
            shared.astray.notify_one();
            Ok(None)
        }
        reply => reply.map(Some),
    }
}

/// A key on each master of a Cluster, whose value changes with a restart, a failover or a flush.
/// Elsewhere the purge log's epoch does this job.
#[derive(Default)]
pub struct Mark(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    value: Option<String>,
    doubted_until: Time,
}

impl Mark {
    pub async fn read(&self, connection: &Connection, shared: &Shared, key: String) -> Result<(), Fault> {
        let Some(reply) = ask_here(connection, shared, &Call::script(&MARK, [key])).await? else {
            self.0.lock().doubted_until = clock::now() + DOUBTED_FOR;
            return Ok(());
        };
        let [value, age, evicts] = reply.array()?;
        let (value, age) = (value.parse::<String>()?, if evicts.int()? == 1 { Duration::ZERO } else { age.span()? });
        let mut seen = self.0.lock();
        seen.doubted_until = clock::now() + DOUBTED_FOR.saturating_sub(age);
        if seen.value.replace(value.clone()).is_some_and(|earlier| earlier != value) {
            shared.lost.store(true, Relaxed);
        }
        Ok(())
    }

    /// Whether the master evicts keys, or has lately lost some.
    pub fn in_doubt(&self) -> bool {
        clock::now() < self.0.lock().doubted_until
    }
}

#[cfg(test)]
mod tests {
    use super::unfit;

    #[test]
    fn versions_before_7_are_refused_by_name() {
        let info = |version| format!("# Server\r\nredis_version:{version}\r\nrole:master\r\n");
        assert_eq!(unfit(&info("6.2.6"), false).unwrap(), "Redis 6.2.6 is too old: herdgate needs 7.0 or later");
        assert_eq!([unfit(&info("7.0.0"), false), unfit(&info("10.1.0"), false)], [None, None]);
    }
}
