//! gRPC calls that share connections, on both sides of a node.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::frames::{FrameClient, HEADERS};
use super::stalls::pass_time_until;
use crate::http::manual::Manual;
use crate::support::*;

type CallBody = UnsyncBoxBody<Bytes, Infallible>;

static BLOCK: [u8; 16 * 1024] = [0; 16 * 1024];

fn body_of(pieces: impl Stream<Item = Bytes> + Send + 'static) -> CallBody {
    StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece)))).boxed_unsync()
}

/// A body without end, which counts the bytes that are taken from it.
fn flood(piece: usize, taken: Arc<AtomicUsize>) -> CallBody {
    body_of(stream::poll_fn(move |_| {
        taken.fetch_add(piece, SeqCst);
        Poll::Ready(Some(Bytes::from_static(&BLOCK[..piece])))
    }))
}

#[derive(Default)]
struct OriginCounts {
    connections: AtomicUsize,
    /// The bytes that calls of `/flood` and `/drip` have sent.
    sent: Arc<AtomicUsize>,
    /// The calls of `/hold` that have been reset, and those of `/flood` and `/drip` whose request has ended.
    ended: AtomicUsize,
}

struct CountsItsEnd(Arc<OriginCounts>);

impl Drop for CountsItsEnd {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}

/// `/flood` and `/drip` answer without end, in large and in tiny messages. `/hold` sends only its head and reads
/// nothing. Any other method reads its request and answers `done`.
async fn answer(
    request: http::Request<Incoming>,
    counts: Arc<OriginCounts>,
) -> hyper::Result<http::Response<CallBody>> {
    let (head, request) = request.into_parts();
    Ok(http::Response::new(match head.uri.path() {
        path @ ("/flood" | "/drip") => {
            let body = flood(if path == "/drip" { 8 } else { BLOCK.len() }, counts.sent.clone());
            tokio::spawn(async move {
                let _ = request.collect().await;
                counts.ended.fetch_add(1, SeqCst);
            });
            body
        }
        "/hold" => {
            let held = (request, CountsItsEnd(counts));
            body_of(stream::poll_fn(move |_| {
                let _held = &held;
                Poll::Pending
            }))
        }
        _ => request.collect().await.map(|_| Full::from("done").boxed_unsync())?,
    }))
}

/// An origin, a node in front of it, and one client connection to the node.
struct GrpcSetup {
    runtime: Runtime,
    counts: Arc<OriginCounts>,
    sender: SendRequest<CallBody>,
    node: Node,
    _port: Port,
}

impl GrpcSetup {
    fn start(node: NodeBuilder, most_streams: u32) -> Self {
        Self::with_connection_window(node, most_streams, 1 << 30)
    }

    fn with_connection_window(node: NodeBuilder, most_streams: u32, window: u32) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (port, counts) = (Port::free(), Arc::<OriginCounts>::default());
        let (listener, shared) = (runtime.block_on(TcpListener::bind(port.addr())).unwrap(), counts.clone());
        runtime.spawn(async move {
            let mut server = Builder::new(TokioExecutor::new());
            server.max_concurrent_streams(most_streams).max_send_buf_size(BLOCK.len());
            server.initial_stream_window_size(65_535).initial_connection_window_size(window);
            while let Ok((socket, _)) = listener.accept().await {
                shared.connections.fetch_add(1, SeqCst);
                socket.set_nodelay(true).unwrap();
                let counts = shared.clone();
                let service = service_fn(move |request| answer(request, counts.clone()));
                tokio::spawn(server.serve_connection(TokioIo::new(socket), service));
            }
        });
        let node = node.config(&format!("origin: {{url: '{}'}}", port.url())).start();
        let socket = runtime.block_on(TcpStream::connect(node.addr())).unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) = runtime.block_on(handshake(TokioExecutor::new(), TokioIo::new(socket))).unwrap();
        runtime.spawn(connection);
        Self { runtime, counts, sender, node, _port: port }
    }

    #[track_caller]
    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("the call hangs")
    }

    fn begin(&self, method: &str, body: CallBody) -> impl Future<Output = http::Response<Incoming>> + use<> {
        let head = http::Request::post(format!("http://{HOST}{method}")).header("content-type", "application/grpc");
        let response = self.sender.clone().send_request(head.body(body).unwrap());
        async { response.await.unwrap() }
    }

    /// Sends more than any window holds, so that it needs all of them to move.
    #[track_caller]
    fn assert_call_works(&self) {
        let response = self.wait(self.begin("/unary", Full::from(vec![0; 2 << 20]).boxed_unsync()));
        assert_eq!(self.wait(response.collect()).unwrap().to_bytes(), "done");
    }
}

fn patient_node() -> NodeBuilder {
    Node::builder().config("origin: {connect_timeout: 1h}")
}

#[test]
fn clients_that_stop_reading_hold_up_no_other_call_and_little_memory() {
    for (method, clients) in [("/flood", 60), ("/drip", 3)] {
        let setup = GrpcSetup::start(patient_node(), 1000);
        let mut stalled = FrameClient::connect(&setup.node, 0);
        for _ in 0..clients {
            let stream = stalled.begin_post(method, "application/grpc");
            stalled.expect(HEADERS, stream);
        }
        let sent = || setup.counts.sent.load(SeqCst);
        eventually("the windows fill", || sent() >= clients * 128 * 1024);

        for _ in 0..3 {
            setup.assert_call_works();
        }
        assert!(sent() <= clients * 256 * 1024, "{method}: {} bytes are buffered", sent());
        assert_eq!(setup.counts.ended.load(SeqCst), 0, "{method}");
    }
}

#[test]
fn uploads_that_the_origin_does_not_read_hold_up_no_other_call_of_their_client() {
    let (setup, taken) = (GrpcSetup::start(patient_node(), 1000), Arc::<AtomicUsize>::default());
    let _held = [(); 20].map(|()| setup.wait(setup.begin("/hold", flood(BLOCK.len(), taken.clone()))));
    eventually("the windows fill", || taken.load(SeqCst) >= 20 * 128 * 1024);

    setup.assert_call_works();
}

#[test]
fn upload_that_uses_up_the_origins_window_is_avoided_by_new_calls_and_ends_with_its_client() {
    let setup = GrpcSetup::with_connection_window(patient_node(), 1000, 65_535);
    let mut client = FrameClient::connect(&setup.node, 65_535);
    let stream = client.begin_post("/hold", "application/grpc");
    client.expect(HEADERS, stream);
    client.upload(stream, 5, &BLOCK);

    eventually("a call gets another connection", || {
        assert_eq!(setup.wait(setup.begin("/unary", CallBody::default())).status(), 200);
        setup.counts.connections.load(SeqCst) > 1
    });
    setup.assert_call_works();
    drop(client);
    eventually("the origin sees the end", || setup.counts.ended.load(SeqCst) == 1);
}

#[test]
fn calls_beyond_the_origins_stream_limit_get_just_enough_connections() {
    for (most_streams, calls, connections) in [(100, 100, 2), (4, 30, 8)] {
        let setup = GrpcSetup::start(patient_node(), most_streams);
        let burst = Vec::from_iter((0..calls).map(|_| setup.begin("/hold", CallBody::default())));
        let held = Vec::from_iter(burst.into_iter().map(|call| setup.wait(call)));
        assert!(held.iter().all(|response| response.status() == 200));

        setup.assert_call_works();
        assert_eq!(setup.counts.connections.load(SeqCst), connections);
    }
}

#[test]
fn call_waits_for_a_stream_when_all_connections_are_full_until_the_connect_timeout() {
    let shim = Shim::compile();
    let setup = GrpcSetup::start(shim.node().config("origin: {connect_timeout: 60s}"), 1);
    let hold = || setup.begin("/hold", CallBody::default());
    let mut held = Vec::from_iter((0..128).map(|_| setup.wait(hold())));

    let waiting = hold();
    drop(held.pop());
    held.push(setup.wait(waiting));
    assert!(held.iter().all(|response| response.status() == 200));

    let refused = setup.runtime.spawn(hold());
    pass_time_until(&shim, "the call is refused", || refused.is_finished());
    assert_eq!(setup.wait(refused).unwrap().status(), 502);
    assert_eq!(setup.counts.connections.load(SeqCst), 128);
}

#[test]
fn call_whose_client_reads_nothing_is_ended_on_both_sides() {
    let shim = Shim::compile();
    let setup = GrpcSetup::start(shim.node().config("origin: {connect_timeout: 1h}"), 100);
    let mut client = FrameClient::connect(&setup.node, 0);
    let [_silent, stalled] = ["/hold", "/flood"].map(|method| {
        let stream = client.begin_post(method, "application/grpc");
        client.expect(HEADERS, stream);
        stream
    });

    pass_time_until(&shim, "the stream is reset", || client.ping() && !client.resets.is_empty());
    assert_eq!(client.resets, [stalled]);
    eventually("the origin sees the end", || setup.counts.ended.load(SeqCst) == 1);
}

#[test]
fn origin_that_never_sends_its_settings_is_given_up_after_the_connect_timeout() {
    let origin = Manual::start();
    let yaml = format!("origin: {{url: '{}', connect_timeout: 200ms}}", origin.port.url());
    let node = Node::builder().config(&yaml).start();

    let mut client = FrameClient::connect(&node, 65_535);
    let stream = client.begin_post("/unary", "application/grpc");
    client.expect(HEADERS, stream);
    assert!(node.process.output().contains("origin.connect_timeout"));
}
