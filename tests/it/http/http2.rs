//! HTTP/2 without TLS from clients, and gRPC to the origin.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderMap, request};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::manual::Manual;
use crate::support::*;

type Body = BoxBody<Bytes, Infallible>;

/// Drives connections in the background, so that the tests can block as the others do.
struct Client {
    runtime: Runtime,
    sender: SendRequest<Body>,
}

impl Client {
    fn connect(node: &Node) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let socket = TokioIo::new(runtime.block_on(TcpStream::connect(node.addr())).unwrap());
        let (sender, connection) = runtime.block_on(handshake(TokioExecutor::new(), socket)).unwrap();
        runtime.spawn(connection);
        Self { runtime, sender }
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.unwrap() })
    }

    fn begin(&self, head: request::Builder, body: Body) -> JoinHandle<hyper::Result<http::Response<Incoming>>> {
        self.runtime.spawn(self.sender.clone().send_request(head.body(body).unwrap()))
    }

    fn send(&self, head: request::Builder, body: &'static str) -> (u16, Bytes) {
        let response = self.wait(self.begin(head, Full::from(body).boxed())).unwrap().unwrap();
        (response.status().as_u16(), self.wait(response.collect()).unwrap().to_bytes())
    }
}

fn head(method: &str, target: &str) -> request::Builder {
    http::Request::builder().method(method).uri(format!("http://{HOST}{target}"))
}

fn streamed() -> (UnboundedSender<Frame<Bytes>>, Body) {
    let (sender, mut frames) = unbounded_channel();
    (
        sender,
        StreamBody::new(futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx).map(|next| next.map(Ok)))).boxed(),
    )
}

/// Names the authority that it was asked under, repeats each message, and ends with a status.
async fn echo(request: http::Request<Incoming>) -> Result<http::Response<BoxBody<Bytes, hyper::Error>>, Infallible> {
    assert_eq!(request.headers()["te"], "trailers");
    let head = http::Response::builder().header("x-authority", request.uri().authority().unwrap().as_str());
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    Ok(head.body(request.into_body().with_trailers(async { Some(Ok(status)) }).boxed()).unwrap())
}

#[test]
fn http2_and_http1_clients_share_entries() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let client = Client::connect(&node);

    assert_eq!(client.send(head("GET", "/a"), ""), (200, "v1".into()));
    assert_eq!(origin.last_request().header("host"), Some(HOST));
    assert!(node.get("/a").is_hit());
    assert_eq!(client.send(head("GET", "/a").header("range", "bytes=1-"), ""), (206, "1".into()));
    assert_eq!(client.send(head("HEAD", "/a"), ""), (200, "".into()));
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn slow_stream_does_not_hold_up_its_connection() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| if call.target == "/slow" { Reply::ok().after(gate) } else { Reply::ok() });
    let node = Node::start(&origin, "");
    let client = Client::connect(&node);

    let slow = client.begin(head("GET", "/slow"), Body::default());
    origin.await_calls("/slow", 1);
    assert_eq!(client.send(head("GET", "/fast"), "").0, 200);
    gate.open();
    assert_eq!(client.wait(slow).unwrap().unwrap().status(), 200);
}

#[test]
fn request_reaches_an_http1_origin_in_that_form() {
    let origin = Origin::caching("no-store");
    let node = Node::start(&origin, "");
    let client = Client::connect(&node);

    let (frames, body) = streamed();
    let answer = client.begin(head("POST", "/a").header("cookie", "a=1").header("cookie", "b=2"), body);
    frames.send(Frame::data("of unknown length".into())).unwrap();
    drop(frames);
    assert_eq!(client.wait(answer).unwrap().unwrap().status(), 200);
    let call = origin.last_request();
    assert_eq!((call.headers.all("cookie"), &call.body[..]), (vec!["a=1; b=2"], &b"of unknown length"[..]));

    let twice = head("POST", "/a").header("content-length", 2).header("content-length", 2);
    assert_eq!((client.send(twice, "hi").0, origin.total_calls()), (400, 1));
}

#[test]
fn cut_body_resets_its_stream() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").chunk("start").pause(gate).cut());
    let node = Node::start(&origin, "");
    let client = Client::connect(&node);

    let response = client.wait(client.begin(head("GET", "/a"), Body::default())).unwrap().unwrap();
    gate.open();
    assert!(client.wait(response.collect()).is_err());
}

#[test]
fn grpc_streams_both_ways_with_its_authority_and_trailers_and_outlives_a_connection() {
    let (origin, node) = Manual::with_node();
    let client = Client::connect(&node);
    let _inside = client.runtime.enter();

    for _ in 0..2 {
        let (frames, body) = streamed();
        let call = head("POST", "/shop.Chat/Talk").header("content-type", "application/grpc").header("te", "trailers");
        let answer = client.begin(call, body);
        let socket = origin.connection();
        socket.set_nonblocking(true).unwrap();
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let served = tokio::spawn(async {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            let socket = TokioIo::new(TcpStream::from_std(socket).unwrap());
            let mut connection = std::pin::pin!(server.serve_connection(socket, service_fn(echo)));
            tokio::select! {
                ended = &mut connection => return ended,
                _ = stopped => connection.as_mut().graceful_shutdown(),
            }
            connection.await
        });

        let mut response = client.wait(answer).unwrap().unwrap();
        assert_eq!(response.headers()["x-authority"], HOST);
        for message in ["ping", "pong"] {
            frames.send(Frame::data(message.into())).unwrap();
            assert_eq!(client.wait(response.frame()).unwrap().unwrap().into_data().unwrap(), message);
        }
        drop(frames);
        assert_eq!(client.wait(response.collect()).unwrap().trailers().unwrap()["grpc-status"], "0");
        drop(stop);
        client.wait(served).unwrap().unwrap();
    }
}
