//! Leader election, for roles that only one node of the fleet may have at a time.

use std::sync::Arc;
use std::time::Duration;

use super::keys::Keys;
use super::redis::{Link, RedisCall, Result, Script, script};
use crate::policy::Id;

static LEAD: Script = script!(when_full "lead");

/// Takes and gives up roles in the name of this node.
pub struct LeaderElection {
    link: Arc<Link>,
    keys: Keys,
    node: String,
}

impl LeaderElection {
    pub(super) fn new(link: Arc<Link>, keys: Keys, node: String) -> LeaderElection {
        LeaderElection { link, keys, node }
    }

    /// Tries to take the role, and returns whether this node has it for the next `term`. To keep the role, the node
    /// must call again before the term ends.
    pub async fn lead(&self, role: Id, term: Duration) -> Result<bool> {
        let call = RedisCall::script(&LEAD, [self.keys.fleet(&format!("leader:{role}"))]).text(&self.node).ms(term);
        Ok(self.link.send(call).await?.int()? == 1)
    }

    pub async fn resign(&self, role: Id) -> Result<()> {
        self.lead(role, Duration::ZERO).await.map(drop)
    }
}
