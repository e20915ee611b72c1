//! The promises about reads and fetches. They judge by the origin's records, and not by what an entry says of itself.

use herdgate::body::Body;
use herdgate::policy::{Entry, Id};
use http::Response;

use crate::application::{Kind, Question};
use crate::executor::{START, now, tick};
use crate::node::Node;
use crate::origin::{self, FETCH, Fetch};
use crate::trace::require;
use crate::world::FillRecord;

/// With no fault, a read may still meet several fills that purges overtake.
const LONGEST_CALM_WAIT: i64 = 2000;
/// It may also wait for calls to Redis to time out, and for the leases of lost nodes to lapse.
const LONGEST_WAIT_WITHOUT_REDIS: i64 = 10_000;
/// It may also wait for another node's slow fetch (`queue_wait`, a head, a body and a lease), and then for its own.
pub const LONGEST_WAIT: i64 = 10_000 + 2 * origin::TIMEOUT + 2000 + 2 * origin::TIMEOUT;
/// A failure is passed on to other requests for no longer than the longest backoff.
const LONGEST_BACKOFF: i64 = 36_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Served {
    Hit,
    /// It may be inside its `stale-if-error` window, if the origin has failed.
    InPlaceOfOrigin,
    /// The read waited for a fill.
    FromFill,
}

/// What had been promised when a read began.
pub struct Watch {
    pub question: Question,
    began: i64,
    began_tick: u64,
    floor: u64,
    soft_purges: usize,
}

fn fetch_number(header: Option<&[u8]>) -> usize {
    header
        .expect("every answer names its fetch")
        .iter()
        .fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

impl Watch {
    pub fn begin(node: &Node, question: Question) -> Watch {
        let (promised, mut counts) = (&node.promised.borrow()[question.resource], node.world.counts.borrow_mut());
        counts.requests += 1;
        counts.held_to_purge += u64::from(promised.floor > 0 || !promised.softened.is_empty());
        Watch {
            question,
            began: now(),
            began_tick: tick(),
            floor: promised.floor,
            soft_purges: promised.softened.len(),
        }
    }

    /// Checks an answer from an entry, and returns the fetch that made its head. The body is empty if it is still
    /// arriving, or is kept in segments.
    pub fn entry(&self, node: &Node, entry: &Entry, served: Served) -> Fetch {
        let (origin, asked, number) = (&node.world.origin, self.question, fetch_number(entry.field(&FETCH)));
        let fetch = origin.fetch(number);
        let body =
            entry.body.inline().first_chunk().map_or(fetch, |bytes| origin.fetch(u64::from_le_bytes(*bytes) as usize));
        let what = || {
            let (name, began) = (&node.name, self.began - START);
            format!(
                "{name} answered {asked}, begun at {began} ms, with fetch {number} of {} ({served:?})",
                fetch.question
            )
        };
        let kind = asked.resource().kind;
        let is_shared = kind == Kind::Asset || (asked.user == 0 && kind != Kind::Account);
        let is_right = fetch.question == Question { user: 0, ..asked } && body.question == fetch.question;
        require!(is_shared && is_right && body.version == fetch.version, "right answer", "{}", what());
        require!(fetch.began_tick > self.floor, "purge wins", "{}", what());

        let resource = asked.resource();
        let has_failed = || origin.failed.iter().any(|failed| failed.get().is_some());
        let window = match served {
            _ if fetch.status == 404 => 0,
            Served::InPlaceOfOrigin if has_failed() => resource.stale.max(resource.stale_if_error),
            _ => resource.stale,
        };
        // Redis counts a lifetime from when the entry reaches it.
        let fresh_until = fetch.answered + resource.ttl + node.world.server.longest_delay.get();
        let was_waiting = served == Served::FromFill && self.began <= fetch.ended;
        require!(was_waiting || now() <= fresh_until + window, "lifetime", "{}", what());
        node.world.counts.borrow_mut().stale += u64::from(now() > fresh_until);

        let softened = &node.promised.borrow()[asked.resource].softened[..self.soft_purges];
        let outlived = |&(tick, confirmed): &(u64, i64)| fetch.began_tick < tick && self.began > confirmed + window;
        require!(!softened.iter().any(outlived), "soft purge", "{}", what());
        // A copy under a narrowed key is found only by way of the entry under the first key, which may end sooner.
        let is_narrowed = kind == Kind::Row && entry.id != asked.read().key;
        if served == Served::Hit && asked.user == 0 && !is_narrowed {
            node.copies.borrow_mut().insert((asked.resource, asked.variant), number);
        }
        fetch
    }

    /// A node that has served a copy must go on answering at once until the end of that copy's stale window.
    pub fn started(&self, node: &Node, is_hit: bool) {
        let (world, asked) = (&node.world, self.question);
        let Some(&number) = node.copies.borrow().get(&(asked.resource, asked.variant)) else { return };
        let (fetch, resource) = (world.origin.fetch(number), asked.resource());
        let is_undisturbed =
            world.is_calm_since(fetch.began) && fetch.began >= world.unpurged_from[asked.resource].get();
        // Jitter takes up to a tenth off a lifetime, and a copy from Redis loses the time of its journey.
        let stale = if fetch.status == 404 { 0 } else { resource.stale };
        let usable_until = fetch.answered + resource.ttl * 9 / 10 + stale - 2 * world.server.longest_delay.get();
        if asked.user == 0 && is_undisturbed && !world.may_have_retired(fetch) && now() < usable_until {
            world.counts.borrow_mut().held_to_copy += 1;
            require!(is_hit, "nobody waits", "{} made {asked} wait, although it had fetch {number}", node.name);
        }
    }

    /// An answer that is not stored must have been made for this very request.
    pub fn own_response(&self, node: &Node, response: &Response<Body>) {
        let number = fetch_number(response.headers().get(&FETCH).map(|value| value.as_bytes()));
        let (asked, fetch) = (self.question, node.world.origin.fetch(number));
        let is_own = fetch.question == asked && fetch.began_tick > self.began_tick && response.status() != 304;
        require!(is_own, "own answer", "{} passed fetch {number} of {} on to {asked}", node.name, fetch.question);
        if response.status().is_server_error() {
            self.failure(node);
        }
    }

    /// Only the origin is a reason to fail.
    pub fn failure(&self, node: &Node) {
        node.world.counts.borrow_mut().failed += 1;
        let failed = node.world.origin.failed[self.question.resource].get();
        let is_excused = failed.is_some_and(|failed| failed + LONGEST_BACKOFF >= self.began);
        require!(is_excused, "no needless failure", "{} failed {}", node.name, self.question);
    }

    /// Checks the wait for a head or for a piece of a body, which has just ended.
    pub fn waited(&self, node: &Node, since: i64) {
        let bound = match &node.world {
            world if world.is_calm_since(since) && world.origin.slow_until.get() < since => LONGEST_CALM_WAIT,
            world if world.origin.slow_until.get() < since => LONGEST_WAIT_WITHOUT_REDIS,
            _ => LONGEST_WAIT,
        };
        let waited = now() - since;
        require!(waited <= bound, "bounded wait", "{} took {waited} ms for {}", node.name, self.question);
    }
}

/// Checks a fetch that a fill has just begun against the last one for the same id and variant.
pub fn one_fill(node: &Node, id: Id, this: FillRecord) {
    let (world, number) = (&node.world, this.fetch);
    let question = world.origin.fetch(number).question;
    if question.user != 0 || question.resource().kind == Kind::Account {
        return;
    }
    let is_watched = |created| world.is_calm_since(created) && created >= world.unpurged_from[question.resource].get();
    world.counts.borrow_mut().watched_fills += u64::from(is_watched(this.created));
    let Some(last) = world.last_fills.borrow_mut().insert((id, question.variant), this) else { return };
    let Fetch { answered, ended, .. } = world.origin.fetch(last.fetch);
    let what =
        || format!("{} began fetch {number} of {question} after fetch {} by node-{}", node.name, last.fetch, last.node);
    let is_unpurged = last.purges.min(this.purges) == node.memory.purges.latest();
    require!(!(last.node == node.number && is_unpurged && ended > now()), "one fill on a node", "{}", what());
    if is_watched(last.created.min(this.created)) && !world.may_have_retired(world.origin.fetch(last.fetch)) {
        // The earliest refresh comes at half of a lifetime that jitter has cut by a tenth.
        let is_due = ended <= now() && now() >= answered + question.resource().ttl * 2 / 5;
        require!(is_due, "one fill in the fleet", "{}", what());
    }
}
