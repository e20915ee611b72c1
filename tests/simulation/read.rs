//! One client's read on one node. It mirrors `src/proxy/{receive,hit,miss}.rs`, `src/fill/resolve.rs` and the refresh
//! of an entry in `src/refresh/work.rs`.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use herdgate::body::Body;
use herdgate::machine::{self, Join, Next, Purpose, RefreshNeed, Resolution, SegmentError, Waiter};
use herdgate::memory::MemoryLookup;
use herdgate::policy::{Access, Entry, Read, Time};
use http::Response;

use crate::application::Question;
use crate::body_checks::BodyWatch;
use crate::checks::{Served, Watch};
use crate::executor::{now, sleep, timeout};
use crate::large::PARTS;
use crate::node::Node;
use crate::segment_reader::SegmentReader;
use crate::trace::note;
use crate::{fill, random};

const PATIENCE_WHEN_FAILING: i64 = 500;

pub fn start(node: &Rc<Node>, question: Question) {
    begin(node, question, question.read(), None);
}

/// A guest reads one of the [`PARTS`] of a large body.
pub fn start_part(node: &Rc<Node>, resource: usize) {
    let (question, number) = (Question { resource, variant: 0, user: 0 }, random::below(PARTS.len()));
    if let Some(read) = question.resource().ranged_reads.get(number) {
        node.world.may_lack_segments.set(true);
        begin(node, question, read, Some(PARTS[number].clone()));
    }
}

fn begin(node: &Rc<Node>, question: Question, read: &Arc<Read>, part: Option<Range<u64>>) {
    let (watch, time) = (Watch::begin(node, question), Time(now()));
    let rules = &node.routes[question.resource().kind.route()].rules;
    // The reads are made once and shared, so one is copied only if its key must be narrowed.
    let mut read = read.clone();
    let mut found = node.memory.find(&read, None, time);
    if found.entry.as_ref().is_some_and(|entry| matches!(read.access(entry, rules), Access::Unlike(_))) {
        found = node.memory.find_alike(Arc::make_mut(&mut read), rules, time);
    }
    let hit = found.entry.as_ref().filter(|entry| entry.is_usable(time) && read.may_use(entry, rules));
    watch.started(node, hit.is_some());
    if let Some(entry) = hit.filter(|entry| entry.body.manifest().is_none()) {
        keep_fresh(node, question, &read, entry);
        watch.entry(node, entry, Served::Hit);
        return;
    }
    note!("{} misses {question}", node.name);
    node.world.counts.borrow_mut().waited += 1;
    node.waiting.set(node.waiting.get() + 1);
    node.spawn(miss(node.clone(), watch, read, part, found));
}

fn keep_fresh(node: &Rc<Node>, question: Question, read: &Read, entry: &Entry) {
    let (resource, memory_now) = (question.resource(), (&node.memory, Time(now())));
    let tags = || vec![resource.route_tag.clone()];
    if let Some((request, due)) =
        machine::claim_refresh(&node.routes[resource.kind.route()], read, entry, memory_now, tags)
    {
        let worker = node.clone();
        node.spawn(async move {
            sleep(due.0 - now() + random::within(0..=2)).await;
            if let RefreshNeed::Needed(previous) = machine::refresh_need(&request, worker.context()) {
                fill::join(&worker, request, previous);
            }
        });
    }
}

async fn miss(node: Rc<Node>, watch: Watch, read: Arc<Read>, part: Option<Range<u64>>, found: MemoryLookup) {
    let resource = watch.question.resource();
    let (route, tags) = (node.routes[resource.kind.route()].clone(), vec![resource.route_tag.clone()]);
    let mut waiter = Waiter::new(route, read, tags, Purpose::Client, node.context());
    let (mut found, mut may_retry) = (Some(found), true);
    loop {
        let since = now();
        let (resolution, response) = resolve(&node, &mut waiter, found.take()).await;
        note!("{} resolves {} as {}", node.name, watch.question, <&str>::from(&resolution));
        let served = answer(&node, &watch, waiter.read(), resolution, response).await;
        watch.waited(&node, since);
        let Some((entry, served)) = served else { break };
        let head = watch.entry(&node, &entry, served);
        let Some(manifest) = entry.body.manifest() else { break };
        let reader = SegmentReader::new(&node, waiter.read(), &entry, manifest);
        match send_segments(&node, &watch, reader, BodyWatch::begin(&node, head, part.clone())).await {
            Ok(()) => {}
            Err(SegmentError::Changed) if std::mem::take(&mut may_retry) => continue,
            Err(SegmentError::Changed | SegmentError::Missing | SegmentError::NoRoom) => {
                pass(&node, &watch, waiter.read()).await
            }
            Err(SegmentError::Failed(_) | SegmentError::Overloaded(_)) => watch.failure(&node),
        }
        break;
    }
    node.waiting.set(node.waiting.get() - 1);
}

/// Returns the entry to answer from, unless the read has had another answer.
async fn answer(
    node: &Rc<Node>,
    watch: &Watch,
    read: &Read,
    resolution: Resolution,
    response: Option<Response<Body>>,
) -> Option<(Arc<Entry>, Served)> {
    match (resolution, response) {
        (Resolution::Hit(entry, _), _) => {
            keep_fresh(node, watch.question, read, &entry);
            return Some((entry, Served::Hit));
        }
        (Resolution::Substitute(entry) | Resolution::Rescued(entry, _), _) => {
            return Some((entry, Served::InPlaceOfOrigin));
        }
        (Resolution::Fetched { entry, .. } | Resolution::Collapsed(entry), _)
        | (Resolution::Streaming { head: entry, .. }, _) => return Some((entry, Served::FromFill)),
        (Resolution::OwnResponse(_) | Resolution::OwnFailure(_), Some(response)) => watch.own_response(node, &response),
        (Resolution::Failed(_) | Resolution::OwnFailure(_) | Resolution::Overloaded(_), _) => watch.failure(node),
        _ => pass(node, watch, read).await,
    }
    None
}

/// Sends a body to a client that may stall. An error means that nothing has been sent, not even the head.
async fn send_segments(
    node: &Node,
    watch: &Watch,
    mut reader: SegmentReader<'_>,
    mut body: BodyWatch<'_>,
) -> Result<(), SegmentError> {
    let stalls_at = random::below(64);
    for sent in 0.. {
        let since = now();
        let next = reader.next().await;
        watch.waited(node, since);
        match next {
            Ok(Some(data)) => body.piece(&data),
            Ok(None) => {
                body.clean_end();
                break;
            }
            Err(error) if sent == 0 => return Err(error),
            Err(_) => {
                body.cut();
                break;
            }
        }
        if sent == stalls_at {
            sleep(random::within(1..=1500)).await;
        }
    }
    Ok(())
}

async fn resolve(
    node: &Rc<Node>,
    waiter: &mut Waiter,
    mut found: Option<MemoryLookup>,
) -> (Resolution, Option<Response<Body>>) {
    loop {
        let Join { request, previous, is_impatient } = match waiter.look(found.take(), &node.flights, node.context()) {
            Next::Join(join) => join,
            Next::Done(resolution) => return (resolution, None),
        };
        let copy = previous.clone();
        let receipt = fill::join(node, request, previous);
        let early = if is_impatient { Some(timeout(PATIENCE_WHEN_FAILING, receipt.delivery()).await) } else { None };
        let (outcome, response) = match (early, copy.filter(|entry| entry.serves_on_error(Time(now())))) {
            (Some(Some(delivery)), _) => delivery,
            (Some(None), Some(copy)) => return (Resolution::Substitute(copy), None),
            _ => receipt.delivery().await,
        };
        if let Some(resolution) = waiter.take(outcome, &receipt.flight, receipt.leads, node.context()) {
            return (resolution, response);
        }
    }
}

async fn pass(node: &Node, watch: &Watch, read: &Read) {
    let (origin, request) = (&node.world.origin, read.as_sent());
    match origin.answer(origin.begin(&request), &request).await {
        Ok(response) => watch.own_response(node, &response),
        Err(_) => watch.failure(node),
    }
}
