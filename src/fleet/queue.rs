//! The fleet's queue of refreshes.

use std::time::Duration;

use super::keys::Keys;
use super::redis::{CallClass, Link, RedisCall, Result, Script, script};
use super::token::random_token;
use crate::config::Refresher;
use crate::policy::{Id, Job, Priority};

static ENQUEUE: Script = script!("queue", "enqueue");
static SCHEDULE: Script = script!("queue", "schedule");
static CLAIM: Script = script!(when_full "queue", "claim");
static SETTLE: Script = script!(when_full "queue", "settle");

/// The queue of the nodes that run one release. Each release has its own, because a job made under one `key.version` is
/// meaningless under another.
#[derive(Clone, Copy)]
pub struct FleetQueue<'a> {
    link: &'a Link,
    keys: &'a Keys,
    release: u64,
}

/// A job that this node has taken. If the claim is not renewed, it expires and any node can take the job.
pub struct Claim {
    pub job: Job,
    /// How often the job has been claimed, including this time.
    pub tries: u32,
    token: String,
}

impl Claim {
    pub const LASTS: Duration = Duration::from_secs(3);
    pub const RENEWED_EVERY: Duration = Duration::from_secs(1);
    pub const MOST_TRIES: u32 = 8;
}

/// The jobs that one call has claimed, and the state of the queue after it.
pub struct ClaimBatch {
    pub claims: Vec<Claim>,
    pub depth: i64,
    /// Milliseconds until the next job is due; negative if one is overdue.
    pub next_ms: i64,
}

fn with_jobs(call: RedisCall, jobs: &[Job]) -> RedisCall {
    let size = jobs.iter().map(|job| job.as_bytes().len() + 1024).sum();
    jobs.iter().fold(call, |call, job| call.text(job.id()).bytes(job.as_bytes().clone())).class(CallClass::Bulk(size))
}

impl<'a> FleetQueue<'a> {
    pub(super) fn new(link: &'a Link, keys: &'a Keys, release: u64) -> FleetQueue<'a> {
        FleetQueue { link, keys, release }
    }

    fn call(&self, script: &'static Script, more: Option<&str>) -> RedisCall {
        RedisCall::script(
            script,
            ["queue", "jobs"].into_iter().chain(more).map(|name| self.keys.jobs(self.release, name)),
        )
    }

    /// Returns how many of the jobs are now in the queue. That is fewer than all if the queue is full.
    pub async fn push(&self, jobs: &[Job], priority: Priority) -> Result<usize> {
        let mut queued = 0;
        for batch in jobs.chunks(1000) {
            let call = with_jobs(self.call(&ENQUEUE, None).text(priority as u8), batch);
            queued += self.link.send(call).await?.int()?.max(0) as usize;
        }
        Ok(queued)
    }

    /// Queues the refresher's jobs if a new period has begun and no other node has queued them. Returns the time until
    /// the next period.
    pub async fn schedule(&self, refresher: &Refresher) -> Result<Duration> {
        let every = refresher.every.as_millis().to_le_bytes();
        let parts: Vec<&[u8]> = refresher.jobs.iter().map(|job| &job.as_bytes()[..]).chain([&every[..]]).collect();
        let period = format!("period:{}", Id::of(&parts));
        let call = || {
            self.call(&SCHEDULE, Some(&period)).text(refresher.priority as u8).ms(refresher.every).ms(refresher.step())
        };
        // The first call carries no jobs. A negative reply means that they are due, and only then are they sent.
        match self.link.send(call()).await? {
            begun if begun.int()? < 0 => self.link.send(with_jobs(call(), &refresher.jobs)).await?.duration(),
            wait => wait.duration(),
        }
    }

    /// Claims up to `most` jobs that are due, highest priority first.
    pub async fn claim(&self, most: usize) -> Result<ClaimBatch> {
        let token = random_token();
        let call = self.call(&CLAIM, None).text(&token).text(most).ms(Claim::LASTS).text(Claim::MOST_TRIES);
        let [depth, next, claimed] = self.link.send(call).await?.array()?;
        let claims = claimed.list()?.into_iter().map(|claim| {
            let [job, tries] = claim.array()?;
            Ok(Claim { job: Job::from_bytes(job.bytes()?), tries: tries.int()? as u32, token: token.clone() })
        });
        Ok(ClaimBatch { claims: claims.collect::<Result<_>>()?, depth: depth.int()?, next_ms: next.int()? })
    }

    pub async fn renew(&self, claim: &Claim) -> Result<()> {
        self.settle(claim, "renew", Claim::LASTS).await
    }

    /// Removes the job, or leaves it to be tried again after a delay.
    pub async fn finish(&self, claim: &Claim, retry: Option<Duration>) -> Result<()> {
        self.settle(claim, retry.map_or("done", |_| "retry"), retry.unwrap_or_default()).await
    }

    async fn settle(&self, claim: &Claim, action: &str, delay: Duration) -> Result<()> {
        let call = self.call(&SETTLE, None).text(claim.job.id()).text(&claim.token).text(action).ms(delay);
        self.link.send(call).await.map(drop)
    }
}
