//! Checks that a server can do what herdgate needs, before any call is sent to it.

use super::call::RedisCall;
use super::connection::RedisConnection;
use super::context::LinkContext;
use super::error::{CallError, RedisError};
use super::reply::RedisReply;
use super::script::{Script, script};

static PERMITTED: Script = script!(when_full "permitted");

/// Redis 7 is the first version that accepts flags in scripts.
const OLDEST_VERSION: u32 = 7;

/// Fails with the reason why herdgate cannot use this server. `key` must be a key in one of the server's slots.
pub async fn check_server(connection: &RedisConnection, context: &LinkContext, key: String) -> Result<(), RedisError> {
    let info = connection.send_within(&RedisCall::command("INFO", ""), context.background_timeout()).await?;
    reason_to_refuse(info.text()?, context.clustered).map_or(Ok(()), |reason| Err(RedisError::Refused(reason)))?;
    if context.clustered {
        let state = connection
            .send_within(&RedisCall::command("CLUSTER", "").text("INFO"), context.background_timeout())
            .await?;
        if !state.text()?.contains("cluster_state:ok") {
            return Err(RedisError::Refused("the server says that the Cluster is down".into()));
        }
    }
    let call = RedisCall::script(&PERMITTED, [key]).text(context.keys.channel());
    let Some(denied) = send_unless_moved(connection, context, &call).await? else { return Ok(()) };
    match denied.text()? {
        "" => Ok(()),
        denied => {
            Err(RedisError::Refused(format!("the ACL user lacks these commands, or their keys or channel: {denied}")))
        }
    }
}

/// Looks through the reply to `INFO` for a reason why the server cannot be used.
fn reason_to_refuse(info: &str, clustered: bool) -> Option<String> {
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

/// Sends a call to this very server. Returns `None` if the call's slot has moved to another master, or is moving.
pub async fn send_unless_moved(
    connection: &RedisConnection,
    context: &LinkContext,
    call: &RedisCall,
) -> Result<Option<RedisReply>, RedisError> {
    match connection.send_within(call, context.background_timeout()).await {
        Err(RedisError::Refused(message)) if CallError::redirection(&message).is_some() => {
            context.layout_outdated.notify_one();
            Ok(None)
        }
        reply => reply.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::reason_to_refuse;

    #[test]
    fn versions_before_7_are_refused_by_name() {
        let info = |version| format!("# RedisServer\r\nredis_version:{version}\r\nrole:master\r\n");
        assert_eq!(
            reason_to_refuse(&info("6.2.6"), false).unwrap(),
            "Redis 6.2.6 is too old: herdgate needs 7.0 or later"
        );
        assert_eq!([reason_to_refuse(&info("7.0.0"), false), reason_to_refuse(&info("10.1.0"), false)], [None, None]);
    }
}
