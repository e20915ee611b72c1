//! Clients that change items at the origin, by a write or with a purge, and record what the answer promises.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::catalog::{COLUMNS, ITEMS, Item, Kind};
use super::checker::{Checker, Promise};
use super::client::{Client, is_error};
use super::counts::Count;
use super::readers::Reader;
use crate::support::{HOST, Request};

pub fn run(checker: &Checker, mut client: Client, mut rng: StdRng) {
    let mut reader = Reader::default();
    while !checker.stopped.load(SeqCst) {
        sleep(Duration::from_millis(rng.random_range(0..300)));
        if checker.writers_paused.load(SeqCst) || checker.light_load.load(SeqCst) {
            continue;
        }
        let item = Item { kind: *Kind::PURGED.choose(&mut rng).unwrap(), id: rng.random_range(0..ITEMS) };
        if rng.random_ratio(1, 3) {
            write(checker, &mut client, item);
        } else {
            purge_at_random(checker, &mut client, item, &mut rng);
        }
        reader.read(checker, &mut client, item, &mut rng);
    }
}

/// A write waits for no confirmation, so only its own node must serve the new version.
fn write(checker: &Checker, client: &mut Client, item: Item) {
    let (node, started) = (client.node(), Instant::now());
    let response = client.send(checker, &Request::new(node.proxy, "PUT", &item.path()).body(""), false);
    if let Some(response) = response.filter(|response| !is_error(checker, started, response)) {
        node.promised.raise(item, response.text().parse().unwrap());
        checker.count(Count::Writes);
    }
}

fn purge_at_random(checker: &Checker, client: &mut Client, item: Item, rng: &mut StdRng) {
    let (mut body, mut items) = selection(item, rng);
    match rng.random_range(0..10) {
        0 => body["refresh"] = true.into(),
        // A soft purge allows the old version to be served, so it promises nothing that can be checked.
        1 => (body["soft"], items) = (true.into(), Vec::new()),
        _ => {}
    }
    purge(checker, client, &body, items);
}

/// Changes `items` at the origin, and then sends a purge that covers them. Returns whether all nodes confirmed it.
pub fn purge(checker: &Checker, client: &mut Client, body: &Json, items: Vec<Item>) -> bool {
    let changed: Vec<_> = items.into_iter().map(|item| (item, checker.versions.increment(item))).collect();
    let node = client.node();
    let request = Request::new(node.admin, "POST", "/purge").header("Host", node.admin).json(body);
    let Some(response) = client.send(checker, &request, true) else { return false };

    let slots = client.slots.read().unwrap().clone();
    let tables = match response.status {
        200 => vec![&checker.promised],
        202 => {
            let confirmed = response.json()["confirmed"].as_array().unwrap().clone();
            let named = slots.iter().filter(|node| confirmed.iter().any(|name| *name == node.name));
            named.map(|node| &node.promised).chain([&node.promised, &node.unconfirmed]).collect()
        }
        503 => vec![&node.promised, &node.unconfirmed],
        _ => {
            checker.violate(Promise::NoError, format!("the purge {body} got {response:?}"));
            return false;
        }
    };
    for versions in tables {
        changed.iter().for_each(|&(item, version)| versions.raise(item, version));
    }
    checker.count(if response.status == 200 { Count::Confirmed } else { Count::Unconfirmed });
    response.status == 200
}

/// The body of a purge that covers `item`, and all the items that it covers.
fn selection(item: Item, rng: &mut StdRng) -> (Json, Vec<Item>) {
    let (name, column) = (item.kind.name(), item.id % COLUMNS);
    let in_column = |kind| (column..ITEMS).step_by(COLUMNS).map(move |id| Item { kind, id });
    let of_kind = || (0..ITEMS).map(|id| Item { id, ..item }).collect();
    match rng.random_range(0..40) {
        0 => (json!({"tags": [format!("column:{column}")]}), Kind::PURGED.into_iter().flat_map(in_column).collect()),
        1..3 => (json!({"prefixes": [format!("/{name}/")]}), of_kind()),
        3..7 => (json!({"all_tags": [name, format!("column:{column}")]}), in_column(item.kind).collect()),
        7..20 => (json!({"tags": [format!("{name}:{}", item.id)]}), vec![item]),
        20..30 => (json!({"urls": [item.path()]}), vec![item]),
        _ => (json!({"urls": [format!("http://{HOST}{}", item.path())]}), vec![item]),
    }
}
