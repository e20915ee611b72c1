//! How a fill's outcome reaches those who wait for it. Each waiter gets one delivery.

use std::sync::Arc;

use http::{HeaderMap, Response};
use tokio::sync::{SetOnce, oneshot};

use super::shared_body::{BodyReader, SharedBody};
use crate::body::Body;
use crate::machine::Outcome;

pub struct Delivery {
    pub outcome: Outcome,
    pub attachments: Attachments,
}

/// The parts of an outcome that are still being read from a socket, or are for the leader alone.
#[derive(Default)]
pub struct Attachments {
    /// The origin's response, for [`Outcome::OwnResponse`] and [`Outcome::OwnFailure`].
    pub response: Option<Response<Body>>,
    /// The headers that were not stored. Only the leader has any.
    pub withheld: HeaderMap,
    /// The body of [`Outcome::Streaming`].
    pub body: Option<Arc<SharedBody>>,
    /// The leader's reader of that body, which is made at once so that it is sure to be in time.
    pub reader: Option<BodyReader>,
}

/// Shared by a fill and its followers.
#[derive(Default)]
pub struct Mailbox {
    outcome: SetOnce<(Outcome, Option<Arc<SharedBody>>)>,
    /// Set when a client waits, which wakes a background fill that is queued at the origin's limits.
    pub awaited: SetOnce<()>,
}

impl Mailbox {
    /// Only the first call counts.
    pub fn post(&self, outcome: Outcome, body: Option<Arc<SharedBody>>) {
        let _ = self.outcome.set((outcome, body));
    }
}

/// One waiter's claim on its delivery.
pub enum Receipt {
    Leader(oneshot::Receiver<Delivery>),
    Follower(Arc<Mailbox>),
}

impl Receipt {
    pub fn leads(&self) -> bool {
        matches!(self, Receipt::Leader(_))
    }

    /// It may be dropped and called again, until it has returned once.
    pub async fn delivery(&mut self) -> Delivery {
        match self {
            Receipt::Leader(receiver) => receiver
                .await
                .unwrap_or_else(|_| Delivery { outcome: Outcome::Retry, attachments: Attachments::default() }),
            Receipt::Follower(mailbox) => {
                let (outcome, body) = mailbox.outcome.wait().await.clone();
                Delivery { outcome, attachments: Attachments { body, ..Attachments::default() } }
            }
        }
    }
}
