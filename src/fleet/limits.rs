//! Limits that apply to the fleet as a whole: concurrent fetches from the origin, and rates in sliding windows.

use std::sync::Arc;
use std::time::Duration;

use super::keys::Keys;
use super::redis::{CallClass, Link, RedisCall, Result, Script, script};
use super::token::random_token;
use crate::machine::LEASE_LASTS;
use crate::policy::Id;
use crate::policy::window::{self, Window};

static PLACE: Script = script!(when_full "place");
static VACATE: Script = script!("vacate");
static WINDOW: Script = script!("window");

/// Identifies one fetch, first while it waits in line and then while it holds a place. Redis forgets a ticket that is
/// not renewed.
#[derive(Clone)]
pub struct Ticket(String);

impl Default for Ticket {
    fn default() -> Ticket {
        Ticket(random_token())
    }
}

/// What to do with a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum WindowAction {
    /// Count an event if there is room for it.
    Take,
    /// Only say whether there is room.
    Look,
    /// Count an event that has already happened.
    Add,
}

/// The counters behind those limits. A "place" is the permission to run one fetch from the origin.
pub struct FleetLimits {
    link: Arc<Link>,
    keys: Keys,
}

impl FleetLimits {
    pub(super) fn new(link: Arc<Link>, keys: Keys) -> FleetLimits {
        FleetLimits { link, keys }
    }

    fn place_call(&self, script: &'static Script, ticket: &Ticket) -> RedisCall {
        RedisCall::script(script, ["holders", "line", "alive"].map(|name| self.keys.fills(name))).text(&ticket.0)
    }

    /// Takes one of `limit` places if it is this ticket's turn, and otherwise keeps the ticket in line and returns
    /// false. Clients go before background work.
    pub async fn take_place(&self, ticket: &Ticket, limit: u32, background: bool) -> Result<bool> {
        let call = self.place_call(&PLACE, ticket).text(limit).ms(LEASE_LASTS).flag(background).flag(false);
        Ok(self.link.send(call).await?.int()? == 1)
    }

    /// Renews the ticket's place.
    pub async fn keep_place(&self, ticket: &Ticket) -> Result<()> {
        self.link.send(self.place_call(&PLACE, ticket).text(0).ms(LEASE_LASTS).flag(false).flag(true)).await.map(drop)
    }

    /// Gives up the ticket's place, or its turn in the line.
    pub async fn vacate(&self, ticket: &Ticket) -> Result<()> {
        self.link.send(self.place_call(&VACATE, ticket)).await.map(drop)
    }

    /// Applies `action` to the events counted under `id`. Returns `None` if every window had room, and otherwise the
    /// time until all of them have.
    pub async fn count(&self, id: Id, windows: &[Window], action: WindowAction) -> Result<Option<Duration>> {
        let call = RedisCall::script(&WINDOW, [self.keys.window(id)])
            .text(random_token())
            .text(<&str>::from(action))
            .ms(window::longest(windows));
        let call = windows.iter().fold(call, |call, window| call.text(window.max).ms(window.per));
        Ok(Some(self.link.send(call.class(CallClass::Urgent)).await?.duration()?).filter(|wait| !wait.is_zero()))
    }
}
