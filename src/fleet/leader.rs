//! Roles that one node of the fleet has at a time.

use std::time::Duration;

use super::call::{Call, Script, script};
use super::{Fleet, Result};
use crate::policy::Id;

static LEAD: Script = script!(when_full "lead");

impl Fleet {
    /// Whether this node has the role for the next `term`. It keeps it by asking again before then.
    pub async fn lead(&self, role: Id, term: Duration) -> Result<bool> {
        let call = Call::script(&LEAD, [self.keys.fleet(&format!("leader:{role}"))]).text(&self.node).ms(term);
        Ok(self.link.send(call).await?.int()? == 1)
    }

    pub async fn resign(&self, role: Id) -> Result<()> {
        self.lead(role, Duration::ZERO).await.map(drop)
    }
}
