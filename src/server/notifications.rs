//! Turns a database's notifications into purges. One node listens for the fleet.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::events::{self, Kind};
use crate::fill::Cache;
use crate::metrics::METRICS;
use crate::origin::{self, Database};
use crate::policy::Id;
use crate::purge::{PurgeRequest, PurgeSource, Purger};

/// The time after which another node takes over from a listener that died. It is also how long a node goes without
/// Redis before it listens for itself.
const TERM: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);
/// A statement that changes many rows sends many notifications. They are merged into purges of up to this many
/// selectors.
const MOST_MERGED: usize = 1000;
const PURGES_AT_ONCE: usize = 16;

/// Keeps a watch on each database that has `listen`, through reloads, until `stopping`.
pub async fn follow(cache: Arc<Cache>, purger: Arc<Purger>, stopping: CancellationToken) {
    let mut watches: Vec<(Arc<Database>, CancellationToken)> = Vec::new();
    while !stopping.is_cancelled() {
        let wanted = cache.live.load().databases.clone();
        for (_, stop) in watches.extract_if(.., |(watched, _)| !wanted.iter().any(|kept| Arc::ptr_eq(kept, watched))) {
            stop.cancel();
        }
        for database in wanted {
            let settings = &database.settings;
            let Some(channel) = &settings.listen else { continue };
            if !watches.iter().any(|(watched, _)| Arc::ptr_eq(watched, &database)) {
                let role = Id::of(&[&settings.name, &settings.server.identity(), channel].map(String::as_bytes));
                let watch =
                    DatabaseWatch { cache: cache.clone(), purger: purger.clone(), database: database.clone(), role };
                let stop = stopping.child_token();
                cache.tasks.spawn(watch.run(stop.clone()));
                watches.push((database, stop));
            }
        }
        stopping.run_until_cancelled(sleep(TICK)).await;
    }
}

struct DatabaseWatch {
    cache: Arc<Cache>,
    purger: Arc<Purger>,
    database: Arc<Database>,
    role: Id,
}

/// While this exists, the metrics show that this node listens to the database.
struct ListeningGauge(prometheus::IntGauge);

impl ListeningGauge {
    fn new(database: &str) -> ListeningGauge {
        let gauge = METRICS.listening.with_label_values(&[database]);
        gauge.inc();
        ListeningGauge(gauge)
    }
}

impl Drop for ListeningGauge {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl DatabaseWatch {
    async fn run(self, stop: CancellationToken) {
        let name = &self.database.settings.name;
        METRICS.listening.with_label_values(&[name]).add(0);
        let terms = async {
            loop {
                self.elected().await;
                tokio::select! {
                    () = self.deposed() => {}
                    Err(error) = self.listen() => {
                        events::warn(Kind::Failure, format!("database {name}"), format!("not listening: {error}"));
                        // Another node may be able to reach the database, and asks within one tick.
                        self.resign().await;
                        sleep(2 * TICK).await;
                    }
                }
            }
        };
        stop.run_until_cancelled(terms).await;
        self.resign().await;
    }

    /// Takes or renews the role of listener, and says whether this node has it. Returns `None` if Redis cannot be
    /// asked.
    async fn leads(&self) -> Option<bool> {
        self.cache.fleet()?.leader.lead(self.role, TERM).await.ok()
    }

    async fn resign(&self) {
        if let Some(fleet) = self.cache.fleet() {
            let _ = fleet.leader.resign(self.role).await;
        }
    }

    /// Returns when this node must listen. A short loss of Redis does not make it listen: it gets the purges from the
    /// log afterwards, and each new listener starts with a purge of all the database's entries.
    async fn elected(&self) {
        let mut answered = Instant::now();
        loop {
            match self.leads().await {
                Some(true) => return,
                Some(false) => answered = Instant::now(),
                None if self.cache.redis.is_none() || answered.elapsed() > TERM => return,
                None => {}
            }
            sleep(TICK).await;
        }
    }

    async fn deposed(&self) {
        while self.leads().await != Some(false) {
            sleep(TICK).await;
        }
    }

    async fn listen(&self) -> Result<std::convert::Infallible, origin::Error> {
        let name = &self.database.settings.name;
        let mut listener = self.database.listen().await?;
        self.purge(self.after_gap()).await;
        tracing::info!(database = name, "listening for notifications");
        let _listening = ListeningGauge::new(name);
        loop {
            let requests = merge(listener.next().await?.iter().map(|payload| self.read(payload)));
            futures_util::stream::iter(requests).for_each_concurrent(PURGES_AT_ONCE, |one| self.purge(one)).await;
        }
    }

    fn all_routes(&self) -> PurgeRequest {
        PurgeRequest { tags: vec![self.database.settings.tag()], ..Default::default() }
    }

    /// The purge that replaces notifications that were missed or not understood. It is wide, because they could have
    /// named anything.
    fn after_gap(&self) -> PurgeRequest {
        if self.database.settings.gap_purges_everything {
            PurgeRequest { everything: true, ..Default::default() }
        } else {
            self.all_routes()
        }
    }

    fn read(&self, payload: &str) -> PurgeRequest {
        if payload.is_empty() {
            return self.all_routes();
        }
        let parse = || {
            let request: PurgeRequest = serde_json::from_str(payload).map_err(|error| error.to_string())?;
            request.selectors(&self.cache.live.load()).map(|_| request)
        };
        parse().unwrap_or_else(|cause| {
            let detail = format!("a notification is not a /purge body, so it counts as a gap in listening: {cause}");
            events::warn(Kind::Failure, format!("database {}", self.database.settings.name), detail);
            self.after_gap()
        })
    }

    /// Errors can be ignored. A request is refused only if it selects nothing, and a purge that cannot reach Redis is
    /// logged when Redis is back.
    async fn purge(&self, request: PurgeRequest) {
        let _ = self.purger.submit(request, PurgeSource::Database).await;
    }
}

/// Combines requests into fewer that purge the same entries.
fn merge(requests: impl Iterator<Item = PurgeRequest>) -> Vec<PurgeRequest> {
    let size = |request: &PurgeRequest| request.urls.len() + request.prefixes.len() + request.tags.len();
    let mut merged: Vec<PurgeRequest> = Vec::new();
    for request in requests.filter(|request| !request.dry_run) {
        let fits = |other: &&mut PurgeRequest| {
            (other.soft, other.refresh, &other.all_tags) == (request.soft, request.refresh, &request.all_tags)
                && size(other) + size(&request) <= MOST_MERGED
        };
        let Some(other) = merged.iter_mut().rfind(fits) else {
            merged.push(request);
            continue;
        };
        other.everything |= request.everything;
        let lists = [&mut other.urls, &mut other.prefixes, &mut other.tags];
        for (list, more) in lists.into_iter().zip([request.urls, request.prefixes, request.tags]) {
            for item in more {
                if !list.contains(&item) {
                    list.push(item);
                }
            }
        }
    }
    merged
}
