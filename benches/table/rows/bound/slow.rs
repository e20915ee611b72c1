//! Clients that read slowly, or not at all. `scale` multiplies their number.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use http_body_util::Empty;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::watched::{WatchedNode, failures, measure};
use crate::connection::{Address, Connection, HOST, Throttle};
use crate::download::{Download, DownloadResult};
use crate::figure::Figure;
use crate::load::Load;
use crate::machine::Cores;
use crate::origin::Origin;
use crate::proxy::Setup;

/// How long the clients are slow.
const SLOW_TIME: Duration = Duration::from_secs(5);
const ENTRY: usize = 7 << 20;

fn full_node(origin: &Origin) -> Result<WatchedNode> {
    Cores::Both.enter();
    let node = WatchedNode::start(&Setup { cores: Cores::Both, ..Setup::new(origin) });
    node.fill_memory()?;
    Ok(node)
}

/// Each client reads a body of its own. When the slow time is over, one in `scale` reads the rest at full speed and
/// the others hang up.
async fn read_slowly(
    address: &Address,
    prefix: &str,
    clients: usize,
    scale: usize,
    bytes_per_second: f64,
) -> Result<Vec<DownloadResult>> {
    let throttle = Some(Throttle { bytes_per_second, until: Instant::now() + SLOW_TIME });
    let client = async |index: usize| {
        let (target, hangs_up) = (format!("{prefix}/{index}"), !index.is_multiple_of(scale));
        Download { throttle, hangs_up, ..Download::of(target) }.run(&mut Connection::open_narrow(address).await?).await
    };
    try_join_all((0..clients * scale).map(client)).await
}

pub fn streams(scale: usize) -> Result<Vec<Figure>> {
    const READS: u64 = 480;
    let origin = Origin::instant();
    let node = full_node(&origin)?;
    // The page expires while the slow clients read, so the node has to fetch and store it again in that time.
    let hot = Load::of("/3/16384/hot").on(1);
    hot.send(&node.proxy.address, 20)?;
    origin.take_calls();
    measure([node], async |[node]| {
        let paced = Load { rate: Some(READS as f64 / SLOW_TIME.as_secs_f64()), ..hot.on(4) };
        let address = node.proxy.address.clone();
        let hot_reads = spawn_blocking(move || paced.send(&address, READS));
        let prefix = format!("/stream/{}", 40 << 20);
        let results = read_slowly(&node.proxy.address, &prefix, 8, scale, 256.0 * 1024.0).await?;
        hot_reads.await??;
        Ok(vec![
            Figure::new("origin calls for the hot page", origin.take_calls() as f64).at_most(3.0),
            failures(&results),
        ])
    })
}

pub fn readers(scale: usize) -> Result<Vec<Figure>> {
    let origin = Origin::instant();
    measure([full_node(&origin)?], async |[node]| {
        let results = read_slowly(&node.proxy.address, &format!("/file/{ENTRY}"), 150, scale, 64.0 * 1024.0).await?;
        Ok(vec![failures(&results)])
    })
}

pub fn closed_window(scale: usize) -> Result<Vec<Figure>> {
    let origin = Origin::instant();
    measure([full_node(&origin)?], async |[node]| {
        let answered = try_join_all((0..scale).map(|client| hold_streams(&node.proxy.address, client))).await?;
        Ok(vec![Figure::new("streams that got the head of a 200", answered.iter().sum::<usize>() as f64)])
    })
}

/// Asks for 100 entries on one HTTP/2 connection and reads none of their bodies. Returns how many were answered.
async fn hold_streams(address: &Address, client: usize) -> Result<usize> {
    const INITIAL_WINDOW: u32 = 65_535;
    let until = Instant::now() + SLOW_TIME;
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(INITIAL_WINDOW)
        .initial_connection_window_size(INITIAL_WINDOW)
        .handshake(TokioIo::new(address.connect().await?))
        .await?;
    spawn_local(connection);
    let stream = async |index: usize| {
        let request = http::Request::get(format!("http://{HOST}/file/{ENTRY}/{client}-{index}"));
        let response = sender.clone().send_request(request.body(Empty::<Bytes>::new()).unwrap());
        timeout_at(until, response).await.ok()?.ok()
    };
    // The client opens the window only when a body is read or dropped, so the responses are kept until the end.
    let responses = join_all((0..100).map(stream)).await;
    sleep_until(until).await;
    Ok(responses.iter().flatten().filter(|response| response.status() == 200).count())
}
