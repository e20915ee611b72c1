//! The table. A row's group is the part of its name before the slash.

mod bound;
mod cluster;
mod fleet;
mod hits;
mod large;
mod memory;
mod misses;
mod purges;
mod sql;

use anyhow::Result;

use crate::figure::Figure;

type Figures = Result<Vec<Figure>>;

pub struct Row {
    pub name: &'static str,
    pub what: &'static str,
    pub run: fn() -> Figures,
}

impl Row {
    pub fn group(&self) -> &'static str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn heading(&self) -> &'static str {
        match self.group() {
            "hit" => "Hits",
            "kind" => "Other kinds of hit",
            "miss" => "Requests that reach the origin",
            "memory" => "Memory",
            "bound" => "The bound on memory",
            "fleet" => "Fleets",
            "purge" => "Purges",
            "cluster" => "Redis Cluster",
            "sql" => "SQL routes",
            other => other,
        }
    }
}

const fn row(name: &'static str, what: &'static str, run: fn() -> Figures) -> Row {
    Row { name, what, run }
}

pub const ROWS: &[Row] = &[
    row("hit/100B", "one entry of 100 B in memory", || hits::small(100)),
    row("hit/1KiB", "1 KiB", || hits::small(1 << 10)),
    row("hit/4KiB", "4 KiB", || hits::small(4 << 10)),
    row("hit/16KiB", "16 KiB", || hits::large(16 << 10)),
    row("hit/100KiB", "100 KiB", || hits::large(100 << 10)),
    row("hit/1MiB", "1 MiB", || hits::large(1 << 20)),
    row("hit/4MiB", "4 MiB", || hits::large(4 << 20)),
    row(
        "hit/many-keys",
        "100,000 keys (Zipf) with Vary; herdgate has Redis, 200 routes, tags, 100 purges/s",
        hits::many,
    ),
    row("hit/http2", "HTTP/2, 8 connections of 8 streams", hits::http2),
    row("hit/unix", "over a unix socket", hits::unix),
    row("hit/reconnect", "a new connection for each request", hits::reconnect),
    row("hit/tail", "at half the fastest peer's peak rate, with 500 fills/s into a full cache", hits::tail),
    row("kind/304", "a conditional request that matches", hits::not_modified),
    row("kind/null", "a null entry", hits::null),
    row("kind/stale", "a stale entry whose refresh is under way", hits::stale),
    row("kind/redis", "1 KiB from Redis, with no memory tier", hits::redis),
    row("kind/second-core", "one pipelined key on two cores, which the client shares", hits::second_core),
    row("miss/uncacheable", "private answers on ever-new URLs, with Redis", misses::uncacheable),
    row("miss/post", "POSTs to ever-new URLs, with Redis", misses::post),
    row("miss/stored", "a miss that is stored, without Redis", misses::stored),
    row("memory/idle", "joined to a fleet, after one miss and one hit", memory::idle),
    row("memory/entries", "a million entries of 100 B", memory::entries),
    row("memory/connections", "10,000 idle connections, each used once", memory::connections),
    row("memory/churn", "256 B to 1.5 MiB, ten times through 128 MiB", memory::churn),
    row("memory/missing-ids", "200,000 missing ids against 10,000 warm entries in 32 MiB", memory::missing_ids),
    row("bound/streams", "8 clients read chunked 40 MiB bodies at 256 KiB/s, beside a hot page", || bound::streams(1)),
    row("bound/streams-10x", "the same with 80 clients", || bound::streams(10)),
    row("bound/readers", "150 clients read distinct 7 MiB entries at 64 KiB/s", || bound::readers(1)),
    row("bound/readers-10x", "the same with 1,500 clients", || bound::readers(10)),
    row("bound/http2", "an HTTP/2 connection asks for 100 such entries, and never opens its window", || {
        bound::closed_window(1)
    }),
    row("bound/http2-10x", "the same with 10 connections", || bound::closed_window(10)),
    row("bound/misses", "500 connections ask for 5,000 new 300 KiB pages, with Redis and one core", || {
        bound::misses(1)
    }),
    row("bound/misses-10x", "the same with 5,000 connections", || bound::misses(10)),
    row("bound/redis", "64 clients of a cold node read 64 entries of 4 to 8 MiB from Redis at 1 Gbit/s", || {
        bound::cold_node(1)
    }),
    row("bound/redis-10x", "the same with 640 clients", || bound::cold_node(10)),
    row("bound/download", "8 clients on 2 nodes download one 1 GiB body, beside 10,000 warm entries", bound::download),
    row("fleet/cold", "400 clients on 8 nodes want one cold key that takes 300 ms", fleet::cold),
    row("fleet/slow-cold", "200 clients on 4 nodes want one cold key that takes 7 s", fleet::slow_cold),
    row("fleet/missing", "50 missing ids, each asked 5 times on each of 8 nodes", fleet::missing),
    row("fleet/uncacheable", "two waves of 30 clients on one private URL that takes 300 ms", fleet::uncacheable),
    row("fleet/rollout", "a cold node is asked for 500 keys that another holds", fleet::rollout),
    row("fleet/zipf", "12,000 reads of 2,000 keys (Zipf) on 8 cold nodes; each takes 50 ms", fleet::popular),
    row("fleet/steady", "20 keys with max-age=3 that take 200 ms, read on 8 nodes for 12 s", fleet::steady),
    row("fleet/avalanche", "1,000 cold keys at once on 4 nodes; the origin bears 128", fleet::avalanche),
    row("fleet/outage", "3,000 reads of 50 expiring keys on 2 nodes, in 15 s of 503s", fleet::outage),
    row("fleet/large", "two waves of 24 clients on 4 nodes download one 20 MB file", large::whole),
    row("fleet/range", "a cold 1 KiB range of a 150 MB file", large::range),
    row("purge/size", "one tag, with Redis", purges::size),
    row("purge/confirmation", "until 8 nodes have confirmed", purges::confirmation),
    row("purge/flood", "1,000 distinct purges/s, and 240,000 in batches, on 2 nodes", purges::flood),
    row("purge/writes", "5,000 writes/s to uncached URLs for 14 s, on 2 nodes", purges::writes),
    row("purge/instructions", "a tagged 1 KiB hit under callgrind", purges::instructions),
    row("cluster/hot-key", "3,000 reads/s on 3 nodes with no memory tier, 3 masters", cluster::hot_key),
    row("cluster/cold", "640 clients on 32 nodes want one cold key that takes 300 ms", cluster::cold),
    row("sql/one-row", "one post of deploy/blog, at p50", sql::one_row),
    row("sql/many-rows", "its latest 10,000 posts, at p50", sql::many_rows),
    row("sql/hit", "one post from memory", sql::hit),
];
