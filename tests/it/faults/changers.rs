//! Writers and purgers. Each changes items at the origin, and notes what the answer promises about them.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::catalog::{COLUMNS, ITEMS, Item, Kind};
use super::ledger::{Count, Ledger, Promise};
use super::readers::Reader;
use super::seats::{Client, is_error};
use crate::support::{HOST, Request};

pub fn run(ledger: &Ledger, mut client: Client, mut rng: StdRng) {
    let mut reader = Reader::default();
    while !ledger.stopped.load(SeqCst) {
        sleep(Duration::from_millis(rng.random_range(0..300)));
        let item = Item { kind: *Kind::PURGED.choose(&mut rng).unwrap(), id: rng.random_range(0..ITEMS) };
        if rng.random_ratio(1, 3) {
            write(ledger, &mut client, item);
        } else {
            purge(ledger, &mut client, item, &mut rng);
        }
        reader.read(ledger, &mut client, item, &mut rng);
    }
}

/// A write waits for no confirmation, so it promises something only of its own node.
fn write(ledger: &Ledger, client: &mut Client, item: Item) {
    let (seat, started) = (client.seat(), Instant::now());
    let response = client.send(ledger, &Request::new(seat.proxy, "PUT", &item.path()).body(""), false);
    if let Some(response) = response.filter(|response| !is_error(ledger, started, response)) {
        seat.promised.raise(item, response.text().parse().unwrap());
        ledger.count(Count::Writes);
    }
}

fn purge(ledger: &Ledger, client: &mut Client, item: Item, rng: &mut StdRng) {
    let (mut body, mut items) = selection(item, rng);
    match rng.random_range(0..10) {
        0 => body["refresh"] = true.into(),
        1 => (body["soft"], items) = (true.into(), Vec::new()),
        _ => {}
    }
    let changed: Vec<_> = items.into_iter().map(|item| (item, ledger.change(item))).collect();
    let seat = client.seat();
    let request = Request::new(seat.admin, "POST", "/purge").header("Host", seat.admin).json(&body);
    let Some(response) = client.send(ledger, &request, true) else { return };

    let seats = client.seats.read().unwrap().clone();
    let bound = match response.status {
        200 => vec![&ledger.promised],
        202 => {
            let confirmed = response.json()["confirmed"].as_array().unwrap().clone();
            let named = seats.iter().filter(|seat| confirmed.iter().any(|name| *name == seat.name));
            named.map(|seat| &seat.promised).chain([&seat.promised, &seat.owed]).collect()
        }
        503 => vec![&seat.promised, &seat.owed],
        _ => return ledger.violate(Promise::NoError, format!("the purge {body} got {response:?}")),
    };
    for versions in bound {
        changed.iter().for_each(|&(item, version)| versions.raise(item, version));
    }
    ledger.count(if response.status == 200 { Count::Confirmed } else { Count::Unconfirmed });
}

/// A purge that covers `item`, and items that it is sure to cover.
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
