//! Finds the times at which the machine was fast enough for the strict checks, by the test's own measurements.
//!
//! A node waits 100 ms for Redis, and then rightly fetches without a lease. On a busy machine that can happen
//! without any fault. The probes see such stalls with the test's own clock, and read nothing that a node reports.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::testbed::Testbed;
use crate::support::{Connection, PATIENCE, Request};

/// How long nodes get to reconnect and catch up after a fault. A lease that was left behind also ends in this time.
pub const RECOVERY: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(15);
/// A pause and a probe that together take this long are a stall. It is half of the default `redis.timeout`.
const STALL: Duration = Duration::from_millis(50);
/// After a shorter stall, a node still has its connections and its leases, and needs only `SHORT_RECOVERY`.
const LONG_STALL: Duration = Duration::from_millis(500);
const SHORT_RECOVERY: Duration = Duration::from_millis(300);
const SHORTEST_STEADY: Duration = Duration::from_millis(200);

/// Probes every node, and Redis through every relay, for `RECOVERY` and then for `length`.
/// Returns the steady times: those after the recovery that lie outside every stall and the recovery from it.
pub fn find_steady_times(testbed: &Testbed, length: Duration) -> Vec<Range<Instant>> {
    let start = Instant::now();
    let phase = &(start..start + RECOVERY + length);
    let stalls = thread::scope(|scope| {
        let mut probes = Vec::new();
        for (node, relay) in testbed.fleet.nodes.iter().zip(&testbed.relays) {
            let (node, relay) = (node.addr(), relay.addr());
            probes.push(scope.spawn(move || find_stalls(phase, node_probe(node))));
            probes.push(scope.spawn(move || find_stalls(phase, redis_probe(relay))));
        }
        probes.into_iter().flat_map(|probe| probe.join().unwrap()).collect()
    });
    without_stalls(start + RECOVERY..phase.end, stalls)
}

/// The node rejects this URL by its route's `params`, so the probe needs neither Redis nor the origin.
fn node_probe(node: SocketAddr) -> impl FnMut() {
    let (mut connection, request) = (Connection::open(node), Request::new(node, "GET", "/probe/no-number"));
    move || assert_eq!(connection.send(&request).status, 404)
}

fn redis_probe(relay: SocketAddr) -> impl FnMut() {
    let mut stream = TcpStream::connect(relay).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    move || {
        let mut reply = [0; 7];
        stream.write_all(b"PING\r\n").unwrap();
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"+PONG\r\n");
    }
}

/// Each measurement begins where the last one ended, so a delay in scheduling this thread is also a stall.
fn find_stalls(phase: &Range<Instant>, mut probe: impl FnMut()) -> Vec<Range<Instant>> {
    let (mut last, mut stalls) = (phase.start, Vec::new());
    while last < phase.end {
        sleep(PAUSE);
        probe();
        let now = Instant::now();
        if now - last >= STALL {
            stalls.push(last..now);
        }
        last = now;
    }
    stalls
}

fn without_stalls(time: Range<Instant>, mut stalls: Vec<Range<Instant>>) -> Vec<Range<Instant>> {
    stalls.sort_by_key(|stall| stall.start);
    let (mut from, mut steady) = (time.start, Vec::new());
    for stall in stalls {
        steady.push(from..stall.start);
        let recovery = if stall.end - stall.start < LONG_STALL { SHORT_RECOVERY } else { RECOVERY };
        from = from.max(stall.end + recovery);
    }
    steady.push(from..time.end);
    steady.retain(|time| time.start + SHORTEST_STEADY <= time.end);
    steady
}

#[test]
fn steady_times_leave_out_stalls_and_the_recovery_from_them() {
    let zero = Instant::now();
    let millis = |from, to| zero + Duration::from_millis(from)..zero + Duration::from_millis(to);
    let stalls = vec![millis(5000, 5600), millis(1800, 1900), millis(3000, 3100), millis(3500, 3560)];
    let steady = [millis(2200, 3000), millis(3860, 5000), millis(7600, 9000)];
    assert_eq!(without_stalls(millis(2000, 9000), stalls), steady);
}
