//! Purges and writes. Each changes the origin's data, and then records which nodes must no longer serve the old.

use std::rc::Rc;

use herdgate::machine::{Confirmations, Publication};
use herdgate::policy::{Purge, Selector};

use crate::application::{APPLICATION, HOST, Resource};
use crate::executor::{now, sleep, tick};
use crate::fleet::Fleet;
use crate::node::Node;
use crate::purger::publish;
use crate::random;
use crate::trace::{note, require};
use crate::world::World;

/// While all is well, a purge has reached every node after this long, and overtakes no more fills.
const PURGE_SPREADS: i64 = 300;
/// A write that was not logged at first may be logged up to this much later.
const WRITE_SPREADS: i64 = 5000;

/// Content of these resources is out of date if its fetch began before this tick.
struct Change {
    resources: Vec<usize>,
    tick: u64,
    is_soft: bool,
}

impl Change {
    fn make(world: &World, is_soft: bool, spreads: i64, selects: impl Fn(&Resource) -> bool) -> Change {
        let resources: Vec<_> =
            (0..APPLICATION.resources.len()).filter(|&index| selects(&APPLICATION.resources[index])).collect();
        for &resource in &resources {
            world.origin.change(resource);
            world.unpurged_from[resource].update(|from| from.max(now() + spreads));
        }
        Change { resources, tick: tick(), is_soft }
    }

    /// From now on, the reads that start on this node are held to the change.
    fn bind(&self, node: &Node) {
        for &resource in &self.resources {
            let promised = &mut node.promised.borrow_mut()[resource];
            match self.is_soft {
                true => promised.softened.push((self.tick, now())),
                false => promised.floor = promised.floor.max(self.tick),
            }
        }
    }
}

/// Waits until all has been well for long enough that a purge has spread.
async fn await_calm(world: &World) {
    sleep(PURGE_SPREADS).await;
    while !world.is_calm_since(now() - PURGE_SPREADS) {
        sleep(PURGE_SPREADS).await;
    }
}

pub async fn purge(fleet: Rc<Fleet>, node: Rc<Node>, resource: usize) {
    let (world, chosen, soft) = (&fleet.world, &APPLICATION.resources[resource], random::one_in(4));
    let folder = &chosen.target[..=chosen.target.rfind('/').unwrap()];
    let make = |selects: &dyn Fn(&Resource) -> bool| Change::make(world, soft, PURGE_SPREADS, selects);
    let (selector, change) = match random::below(12) {
        0..4 => (Selector::url(HOST, &chosen.target), make(&|it| it.target == chosen.target)),
        4..6 => (Selector::Tag(chosen.route_tag.clone()), make(&|it| it.route_tag == chosen.route_tag)),
        6..9 => (Selector::Tag(chosen.header_tag.clone()), make(&|it| it.header_tag == chosen.header_tag)),
        9..11 => (Selector::prefix("", folder), make(&|it| it.target.starts_with(folder))),
        _ => (Selector::Everything, make(&|_| true)),
    };
    note!("{} is asked to purge {selector} (soft: {soft})", node.name);
    let (began, heard) = (now(), world.server.redis.borrow().heard_since(now() - 20_000));
    let members: Vec<_> = fleet.nodes.borrow().iter().filter(|node| node.has_ever_joined.get()).cloned().collect();
    let result = publish(&node, Publication::of_purge(vec![Purge { selector, soft }], node.context())).await;
    note!("the purge on {} answers {result:?}", node.name);

    change.bind(&node);
    let is_confirmed = result.as_ref().is_ok_and(|confirmations| confirmations.unconfirmed.is_empty());
    world.counts.borrow_mut().confirmed_purges += u64::from(is_confirmed);
    world.counts.borrow_mut().unconfirmed_purges += u64::from(!is_confirmed);
    if result.is_ok() && !soft {
        change.resources.iter().for_each(|&index| world.logged_floors[index].update(|floor| floor.max(change.tick)));
    }
    let Confirmations { confirmed, .. } = result.unwrap_or_default();
    fleet.nodes.borrow().iter().filter(|node| confirmed.contains(&node.name)).for_each(|node| change.bind(node));
    // A purge must wait for all members. One that has lost the roster can only wait for those that it knows.
    let must_confirm = |member: &Node| match is_confirmed && !world.has_lost_keys.get() {
        true => heard.contains(&member.name),
        false => world.is_calm_since(began) && member.is_alive.get(),
    };
    for member in members.iter().filter(|member| must_confirm(member)) {
        require!(confirmed.contains(&member.name), "all members confirm", "{} is not in {confirmed:?}", member.name);
    }

    // Whatever the answer was, the purge reaches the other members once all is well, unless its own node dies first.
    await_calm(world).await;
    note!("the purge that began on {} must now have reached all members", node.name);
    members.iter().for_each(|member| change.bind(member));
}

pub async fn write(fleet: Rc<Fleet>, node: Rc<Node>, resource: usize) {
    let (world, target, began) = (&fleet.world, &APPLICATION.resources[resource].target, now());
    world.counts.borrow_mut().writes += 1;
    let change = Change::make(world, false, WRITE_SPREADS, |it| it.target == *target);
    note!("{} writes to {target}", node.name);
    let purges = vec![(Purge { selector: Selector::written(HOST, target), soft: false }, Some(target.clone()))];
    let _ = publish(&node, Publication::of_write(purges, &node.purge_state, node.context())).await;
    note!("the write to {target} on {} is answered", node.name);
    change.bind(&node);

    sleep(WRITE_SPREADS).await;
    if world.is_calm_since(began) {
        note!("the write to {target} on {} must now have reached all nodes", node.name);
        fleet.nodes.borrow().iter().for_each(|node| change.bind(node));
    }
}
