//! Carries out the commands of this node's [`Follower`].

use std::sync::Arc;

use tokio::time::sleep;

use super::purger::Purger;
use super::source::PurgeSource;
use crate::events::{self, Kind};
use crate::fleet::Fleet;
use crate::machine::{Follower, FollowerCommand, FollowerEvent, ShardHealth, Unavailable};

pub async fn run(purger: Arc<Purger>, fleet: Arc<Fleet>) {
    let (mut follower, mut command) = (Follower::default(), Follower::START);
    loop {
        let event = perform(command, &purger, &fleet).await.unwrap_or(FollowerEvent::Unavailable);
        let was_joined = follower.is_joined();
        command = follower.handle(event, &purger.state, purger.cache.context());

        follower.take_applied().iter().for_each(|purges| PurgeSource::Fleet.note(purges));
        purger.applied.send_replace(purger.cache.memory.purges.position());
        fleet.set_joined(follower.is_joined());
        if follower.is_joined() && !was_joined {
            tracing::info!(members = fleet.size(), "joined the fleet");
            events::record(Kind::Redis, "Redis".into(), "joined the fleet".into());
        }
    }
}

async fn perform(command: FollowerCommand, purger: &Purger, fleet: &Fleet) -> Result<FollowerEvent, Unavailable> {
    Ok(match command {
        FollowerCommand::Connect { after } => {
            sleep(after).await;
            fleet.connected().await;
            FollowerEvent::Connected
        }
        FollowerCommand::Heartbeat { wants_members } => {
            let reply = purger.heartbeat(fleet, wants_members).await?;
            let shards = ShardHealth { has_lost_keys: fleet.take_loss(), is_in_doubt: fleet.in_doubt() };
            FollowerEvent::Heartbeat { reply, shards, fleet_size: fleet.size() }
        }
        FollowerCommand::Read { after, wait } => FollowerEvent::Records(fleet.log.read(after, wait).await?),
        FollowerCommand::Append { records, applied, delay } => {
            let position = fleet.log.append(&records, applied, delay, false).await?;
            purger.reclaim_due.notify_one();
            FollowerEvent::Appended(position)
        }
    })
}
