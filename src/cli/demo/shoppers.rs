//! The demo's clients.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::{join_all, try_join_all};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rand::random_range;
use tokio::time::MissedTickBehavior;

use super::shop::{CATEGORIES, PRODUCTS};
use crate::body::Body;
use crate::config::Address;

/// Each round waits for its answers, so the traffic stays gentle on a busy machine too.
const ROUND: Duration = Duration::from_millis(250);

pub struct Shoppers {
    client: Client<HttpConnector, Body>,
    site: String,
}

impl Shoppers {
    pub fn new(address: &Address) -> Shoppers {
        Shoppers { client: Client::builder(TokioExecutor::new()).build_http(), site: format!("http://{address}") }
    }

    async fn visit(&self, method: Method, target: &str) -> anyhow::Result<StatusCode> {
        let request = Request::builder().method(method).uri(format!("{}{target}", self.site)).body(Body::default())?;
        let (head, body) = self.client.request(request).await?.into_parts();
        body.collect().await?;
        Ok(head.status)
    }

    /// How long each client waited for the whole page, the shortest first.
    pub async fn herd(&self, target: &str, clients: usize) -> anyhow::Result<Vec<Duration>> {
        let started = Instant::now();
        let client = |_| async {
            let status = self.visit(Method::GET, target).await?;
            ensure!(status == StatusCode::OK, "it answered {status}");
            Ok(started.elapsed())
        };
        let mut waits =
            try_join_all((0..clients).map(client)).await.with_context(|| format!("asking {}", self.site))?;
        waits.sort();
        Ok(waits)
    }

    /// Sends some tens of requests a second until it is dropped.
    pub async fn browse(&self) {
        let mut rounds = tokio::time::interval(ROUND);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for round in 1.. {
            rounds.tick().await;
            let swell = 10.0 + 3.0 * (f64::from(round) / 24.0).sin();
            let mut visits: Vec<_> = (0..swell as usize).map(|_| (Method::GET, page())).collect();
            if round % 44 == 0 {
                visits.extend(vec![(Method::GET, format!("/deals/{}", round / 44)); random_range(30..70)]);
            }
            if round % 28 == 0 {
                visits.push((Method::PUT, product()));
            }
            join_all(visits.iter().map(|(method, target)| self.visit(method.clone(), target))).await;
        }
    }
}

/// A few products get most of the visits. The last ones get none, and are left for the user to fill.
fn product() -> String {
    format!("/products/{}", 30_f64.powf(rand::random()) as usize)
}

fn page() -> String {
    match random_range(0..100) {
        0..74 => product(),
        74..88 => format!("/search?q={}", CATEGORIES[random_range(..CATEGORIES.len())]),
        88..96 => format!("/products/{}", PRODUCTS + random_range(1..=5)),
        _ => "/cart".into(),
    }
}
