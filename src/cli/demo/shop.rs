//! The demo's origin: a shop that has only a few slow workers.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;

use crate::body::Body;

pub const PAGE_TAKES: Duration = Duration::from_millis(100);
pub const WORKERS: usize = 8;
pub const PRODUCTS: usize = 100;
pub const CATEGORIES: [&str; 4] = ["books", "games", "garden", "shoes"];

pub struct Shop {
    pub address: SocketAddr,
    workers: Semaphore,
    calls: AtomicU64,
}

impl Shop {
    /// Serves on a free loopback port for as long as the runtime lives.
    pub fn open() -> io::Result<Arc<Shop>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(1024)?;
        let shop =
            Arc::new(Shop { address: listener.local_addr()?, workers: Semaphore::new(WORKERS), calls: 0.into() });
        let serving = shop.clone();
        tokio::spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(PAGE_TAKES).await;
                    continue;
                };
                let shop = serving.clone();
                let service = service_fn(move |request| shop.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(shop)
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    async fn answer(self: Arc<Shop>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let call = self.calls.fetch_add(1, Relaxed) + 1;
        let _worker = self.workers.acquire().await;
        tokio::time::sleep(PAGE_TAKES).await;

        let path = request.uri().path();
        let product = path.strip_prefix("/products/").and_then(|id| id.parse::<usize>().ok());
        let head = Response::builder().header(header::CONTENT_TYPE, "application/json");
        let head = match (path, product) {
            (_, Some(id @ 1..=PRODUCTS)) => {
                head.header("cache-tag", format!("catalog,category:{}", CATEGORIES[id % CATEGORIES.len()]))
            }
            ("/cart", _) => head.header(header::CACHE_CONTROL, "private"),
            _ if matches!(path, "/" | "/search") || path.starts_with("/deals/") => head,
            _ => head.status(StatusCode::NOT_FOUND),
        };
        let page = json!({"page": path, "origin_call": call});
        Ok(head.body(format!("{page}\n").into()).unwrap_or_default())
    }
}
