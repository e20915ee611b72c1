//! The fleet's hit counts, in one sorted set for each minute.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::keys::Keys;
use super::redis::{CallClass, Link, RedisCall, Result, Script, script};

static HITS: Script = script!("hits");

pub const RANKED_PER_MINUTE: usize = 2000;
const KEPT: Duration = Duration::from_secs(62 * 60);

/// The counts from which the admin API ranks URLs.
pub struct FleetRankings {
    link: Arc<Link>,
    keys: Keys,
}

impl FleetRankings {
    pub(super) fn new(link: Arc<Link>, keys: Keys) -> FleetRankings {
        FleetRankings { link, keys }
    }

    /// Adds to the counts of the current minute, and returns that minute's number on Redis's clock.
    pub async fn add_hits(&self, hits: &[(String, u64)]) -> Result<i64> {
        let call = RedisCall::script(&HITS, [self.keys.ranking("")]).text(RANKED_PER_MINUTE).ms(KEPT);
        let call = hits.iter().fold(call, |call, (name, count)| call.text(count).text(name));
        self.link.send(call.class(CallClass::Bulk(0))).await?.int()
    }

    /// Calls `visit` with each count of the current minute and of the `minutes` before it.
    pub async fn hits(&self, minutes: i64, mut visit: impl FnMut(&str, u64)) -> Result<()> {
        let current = self.add_hits(&[]).await?;
        let read = |minute: i64| {
            let key = self.keys.ranking(&minute.to_string());
            let call = RedisCall::command("ZRANGE", &key).text(&key).text(0).text(-1).text("WITHSCORES");
            self.link.send(call.class(CallClass::Bulk(8 << 20)))
        };
        let mut replies = stream::iter(current.saturating_sub(minutes)..=current).map(read).buffered(32);
        while let Some(reply) = replies.next().await {
            for [name, count] in reply?.list()?.as_chunks().0 {
                visit(name.text()?, count.parse::<f64>()? as u64);
            }
        }
        Ok(())
    }
}
