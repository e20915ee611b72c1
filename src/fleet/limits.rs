//! Limits that the nodes share: places at the origin, and sliding windows.

use std::time::Duration;

use super::call::{Call, Pace, Script, script};
use super::{Fleet, Result};
use crate::machine::LEASE_LASTS;
use crate::policy::Id;
use crate::policy::window::{self, Window};

static PLACE: Script = script!(when_full "place");
static VACATE: Script = script!("vacate");
static WINDOW: Script = script!("window");

/// A turn in the line for a place at the origin, and then the place. Both lapse unless renewed, as a lease does.
#[derive(Clone)]
pub struct Ticket(String);

impl Default for Ticket {
    fn default() -> Ticket {
        Ticket(super::token())
    }
}

/// What to do with a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Tallying {
    /// Count an event if there is room for it.
    Take,
    /// Only say whether there is room.
    Look,
    /// Count an event that has already happened.
    Add,
}

impl Fleet {
    fn places(&self, script: &'static Script, ticket: &Ticket) -> Call {
        Call::script(script, ["holders", "line", "alive"].map(|name| self.keys.fills(name))).text(&ticket.0)
    }

    /// Takes one of `limit` places if it is this ticket's turn. Clients go before background work.
    pub async fn take_place(&self, ticket: &Ticket, limit: u32, background: bool) -> Result<bool> {
        Ok(self
            .link
            .send(self.places(&PLACE, ticket).text(limit).ms(LEASE_LASTS).flag(background).flag(false))
            .await?
            .int()?
            == 1)
    }

    pub async fn keep_place(&self, ticket: &Ticket) -> Result<()> {
        self.link.send(self.places(&PLACE, ticket).text(0).ms(LEASE_LASTS).flag(false).flag(true)).await.map(drop)
    }

    pub async fn vacate(&self, ticket: &Ticket) -> Result<()> {
        self.link.send(self.places(&VACATE, ticket)).await.map(drop)
    }

    /// How long until every window of the tally `id` has room; `None` if they had it.
    pub async fn tally(&self, id: Id, windows: &[Window], action: Tallying) -> Result<Option<Duration>> {
        let call = Call::script(&WINDOW, [self.keys.window(id)])
            .text(super::token())
            .text(<&str>::from(action))
            .ms(window::longest(windows));
        let call = windows.iter().fold(call, |call, window| call.text(window.max).ms(window.per));
        Ok(Some(self.link.send(call.pace(Pace::Urgent)).await?.span()?).filter(|wait| !wait.is_zero()))
    }
}
