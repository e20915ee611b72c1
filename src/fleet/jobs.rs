//! The fleet's queue of refreshes.

use std::time::Duration;

use super::call::{Call, Pace, Script, script};
use super::{Fleet, Result};
use crate::config::Refresher;
use crate::policy::{Id, Job, Priority};

static ENQUEUE: Script = script!("queue", "enqueue");
static SCHEDULE: Script = script!("queue", "schedule");
static CLAIM: Script = script!(when_full "queue", "claim");
static SETTLE: Script = script!(when_full "queue", "settle");

/// The queue of the nodes that run one release: jobs of one `key.version` mean nothing under another.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    fleet: &'a Fleet,
    release: u64,
}

/// A job that this node runs, until the claim lapses.
pub struct Claim {
    pub job: Job,
    /// Including this one.
    pub tries: u32,
    token: String,
}

impl Claim {
    pub const LASTS: Duration = Duration::from_secs(3);
    pub const RENEWED_EVERY: Duration = Duration::from_secs(1);
    pub const MOST_TRIES: u32 = 8;
}

pub struct Claimed {
    pub claims: Vec<Claim>,
    pub depth: i64,
    /// Milliseconds until the next job is due; negative if one is overdue.
    pub next_ms: i64,
}

fn with_jobs(call: Call, jobs: &[Job]) -> Call {
    let size = jobs.iter().map(|job| job.as_bytes().len() + 1024).sum();
    jobs.iter().fold(call, |call, job| call.text(job.id()).bytes(job.as_bytes().clone())).pace(Pace::Bulk(size))
}

impl Fleet {
    pub fn queue(&self, release: u64) -> Queue<'_> {
        Queue { fleet: self, release }
    }
}

impl Queue<'_> {
    fn call(&self, script: &'static Script, more: Option<&str>) -> Call {
        Call::script(
            script,
            ["queue", "jobs"].into_iter().chain(more).map(|name| self.fleet.keys.jobs(self.release, name)),
        )
    }

    /// Returns how many of the jobs now stand in the queue: fewer than all if it is full.
    pub async fn push(&self, jobs: &[Job], priority: Priority) -> Result<usize> {
        let mut standing = 0;
        for batch in jobs.chunks(1000) {
            standing += self
                .fleet
                .link
                .send(with_jobs(self.call(&ENQUEUE, None).text(priority as u8), batch))
                .await?
                .int()?
                .max(0) as usize;
        }
        Ok(standing)
    }

    /// Queues the refresher's jobs if its period has begun and no other node has.
    /// Returns the time until the next period.
    pub async fn schedule(&self, refresher: &Refresher) -> Result<Duration> {
        let every = refresher.every.as_millis().to_le_bytes();
        let parts: Vec<&[u8]> = refresher.jobs.iter().map(|job| &job.as_bytes()[..]).chain([&every[..]]).collect();
        let period = format!("period:{}", Id::of(&parts));
        let call = || {
            self.call(&SCHEDULE, Some(&period)).text(refresher.priority as u8).ms(refresher.every).ms(refresher.step())
        };
        match self.fleet.link.send(call()).await? {
            begun if begun.int()? < 0 => self.fleet.link.send(with_jobs(call(), &refresher.jobs)).await?.span(),
            wait => wait.span(),
        }
    }

    pub async fn claim(&self, most: usize) -> Result<Claimed> {
        let token = super::token();
        let call = self.call(&CLAIM, None).text(&token).text(most).ms(Claim::LASTS).text(Claim::MOST_TRIES);
        let [depth, next, claimed] = self.fleet.link.send(call).await?.array()?;
        let claims = claimed.list()?.into_iter().map(|claim| {
            let [job, tries] = claim.array()?;
            Ok(Claim { job: Job::from_bytes(job.bytes()?), tries: tries.int()? as u32, token: token.clone() })
        });
        Ok(Claimed { claims: claims.collect::<Result<_>>()?, depth: depth.int()?, next_ms: next.int()? })
    }

    pub async fn renew(&self, claim: &Claim) -> Result<()> {
        self.settle(claim, "renew", Claim::LASTS).await
    }

    /// Removes the job, or leaves it to be tried again after a delay.
    pub async fn finish(&self, claim: &Claim, retry: Option<Duration>) -> Result<()> {
        self.settle(claim, retry.map_or("done", |_| "retry"), retry.unwrap_or_default()).await
    }

    async fn settle(&self, claim: &Claim, action: &str, delay: Duration) -> Result<()> {
        self.fleet
            .link
            .send(self.call(&SETTLE, None).text(claim.job.id()).text(&claim.token).text(action).ms(delay))
            .await
            .map(drop)
    }
}
