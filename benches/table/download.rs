//! A client that reads the origin's large bodies through a proxy, and compares every byte.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, timeout_at};

use crate::connection::{self, Address, Answer, Connection, HOST, Throttle};
use crate::origin;
use crate::pattern::Pattern;

/// A download that takes longer than this has failed.
const TIME_LIMIT: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Download {
    pub target: String,
    pub range: Option<Range<usize>>,
    pub throttle: Option<Throttle>,
    /// Whether the client hangs up when its throttle ends. Otherwise it reads the rest at full speed.
    pub hangs_up: bool,
}

pub enum DownloadResult {
    Complete {
        stored: bool,
    },
    /// The client hung up as planned, and all that it had read was right.
    Abandoned,
    /// The proxy refused, cut the body short or took too long.
    Failed(String),
}

impl Download {
    pub fn of(target: impl Into<String>) -> Download {
        Download { target: target.into(), ..Download::default() }
    }

    /// Runs on a new connection, and treats anything but a complete body as an error.
    pub async fn require(&self, address: &Address) -> Result<()> {
        let result = self.run(&mut Connection::open(address).await?).await?;
        ensure!(matches!(result, DownloadResult::Complete { .. }), "{}", result.failure().unwrap_or_default());
        Ok(())
    }

    /// A wrong byte, or a body of the wrong length that ends cleanly, is an error and not just a failed download.
    pub async fn run(&self, connection: &mut Connection) -> Result<DownloadResult> {
        let size = origin::size(&self.target).context("not a target of this origin")?;
        let (bytes, deadline) = (self.range.clone().unwrap_or(0..size), Instant::now() + TIME_LIMIT);
        let (mut answer, mut pattern) = (Answer::default(), Pattern::at(&self.target, bytes.start));
        let (mut received, mut right) = (0, true);
        let exchange = async {
            connection.send(&self.request()).await?;
            let length = connection.receive_head(&mut answer).await?;
            let expected = if self.range.is_some() { 206 } else { 200 };
            ensure!(answer.status == expected, "the status was {} ({})", answer.status, answer.cache_status);
            connection.throttle = self.throttle;
            let body = connection.receive_body(length, |data| {
                received += data.len();
                right = right && pattern.matches(data);
            });
            match self.throttle.filter(|_| self.hangs_up) {
                Some(throttle) => timeout_at(throttle.until, body).await.ok().transpose(),
                None => body.await.map(Some),
            }
        };
        let ended = timeout_at(deadline, exchange).await.context("it took too long").flatten();
        ensure!(right, "{} had a wrong byte", self.target);
        match ended {
            Ok(Some(())) => {
                ensure!(received == bytes.len(), "{} ended cleanly after {received} bytes", self.target);
                Ok(DownloadResult::Complete { stored: answer.cache_status.contains("stored") })
            }
            Ok(None) => Ok(DownloadResult::Abandoned),
            Err(error) => Ok(DownloadResult::Failed(format!("{} after {received} bytes: {error:#}", self.target))),
        }
    }

    fn request(&self) -> String {
        let range = self.range.as_ref().map(|bytes| format!("range: bytes={}-{}\r\n", bytes.start, bytes.end - 1));
        let mut request = String::new();
        connection::encode(&self.target, &format!("host: {HOST}\r\n{}", range.unwrap_or_default()), "", &mut request);
        request
    }
}

impl DownloadResult {
    pub fn failure(&self) -> Option<&str> {
        if let DownloadResult::Failed(reason) = self { Some(reason) } else { None }
    }
}
