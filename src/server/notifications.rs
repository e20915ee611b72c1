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
use crate::purge::{PurgeRequest, Purger, Source};

/// How long the role outlasts a node that dies, and how long a node goes without Redis before it listens for itself.
const TERM: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);
/// A statement that changes many rows sends as many notifications, which are purged this many selectors at a time.
const MOST_MERGED: usize = 1000;
const PURGES_AT_ONCE: usize = 16;

/// Keeps a watch on each database that has `listen`, through reloads, until `stopping`.
pub async fn follow(cache: Arc<Cache>, purger: Arc<Purger>, stopping: CancellationToken) {
    let mut watches: Vec<(Arc<Database>, CancellationToken)> = Vec::new();
    while !stopping.is_cancelled() {
        let wanted = cache.site.load().databases.clone();
        for (_, stop) in watches.extract_if(.., |(watched, _)| !wanted.iter().any(|kept| Arc::ptr_eq(kept, watched))) {
            stop.cancel();
        }
        for database in wanted {
            let settings = &database.settings;
            let Some(channel) = &settings.listen else { continue };
            if !watches.iter().any(|(watched, _)| Arc::ptr_eq(watched, &database)) {
                let role = Id::of(&[&settings.name, &settings.server.identity(), channel].map(String::as_bytes));
                let watch = Watch { cache: cache.clone(), purger: purger.clone(), database: database.clone(), role };
                let stop = stopping.child_token();
                cache.tasks.spawn(watch.run(stop.clone()));
                watches.push((database, stop));
            }
        }
        stopping.run_until_cancelled(sleep(TICK)).await;
    }
}

struct Watch {
    cache: Arc<Cache>,
    purger: Arc<Purger>,
    database: Arc<Database>,
    role: Id,
}

/// Shows in the metrics for as long as it lives.
struct Listening(prometheus::IntGauge);

impl Listening {
    fn new(database: &str) -> Listening {
        let gauge = METRICS.listening.with_label_values(&[database]);
        gauge.inc();
        Listening(gauge)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Watch {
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

    /// `None` without Redis.
    async fn leads(&self) -> Option<bool> {
        self.cache.fleet()?.leader.lead(self.role, TERM).await.ok()
    }

    async fn resign(&self) {
        if let Some(fleet) = self.cache.fleet() {
            let _ = fleet.leader.resign(self.role).await;
        }
    }

    /// A short loss of Redis elects nobody: the purges come through the log afterwards, and a new listener purges all.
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
        let _listening = Listening::new(name);
        loop {
            let requests = merge(listener.next().await?.iter().map(|payload| self.read(payload)));
            futures_util::stream::iter(requests).for_each_concurrent(PURGES_AT_ONCE, |one| self.purge(one)).await;
        }
    }

    fn all_routes(&self) -> PurgeRequest {
        PurgeRequest { tags: vec![self.database.settings.tag()], ..Default::default() }
    }

    /// Nobody can say what a notification that was not heard, or not understood, would have purged.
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
            request.selectors(&self.cache.site.load()).map(|_| request)
        };
        parse().unwrap_or_else(|cause| {
            let detail = format!("a notification is not a /purge body, so it counts as a gap in listening: {cause}");
            events::warn(Kind::Failure, format!("database {}", self.database.settings.name), detail);
            self.after_gap()
        })
    }

    /// The only request that is refused selects nothing, and one that Redis does not take is logged when it is back.
    async fn purge(&self, request: PurgeRequest) {
        let _ = self.purger.submit(request, Source::Database).await;
    }
}

/// Fewer requests that purge the same.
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
