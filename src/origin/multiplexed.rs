//! The HTTP/2 connections to an origin. hyper's pool is not used, because it would connect to the authority of each
//! request, which is the host that the client asked for. It also never opens a second connection when one is full.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tower_service::Service;

use super::connector::{Connector, OriginSocket};
use super::error::{Error, cause};
use super::streams::{CallUpload, OpenStreams, OriginStream, UploadExecutor};
use crate::body::{Body, BoxError};

const MOST_CONNECTIONS: usize = 128;
/// On one connection. The origin may allow fewer.
const MOST_STREAMS: usize = 100;
/// The most that is buffered for a call whose client does not read.
const STREAM_WINDOW: u32 = 128 * 1024;
/// The largest that HTTP/2 allows, so that stalled streams never use it up. The streams' own windows bound the memory.
/// The HTTP/2 library also derives from it how many small unread frames it accepts before it ends the connection.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// The next call closes the connections that have no stream and have not been chosen for this long.
const UNUSED_FOR: Duration = Duration::from_secs(60);

type Dispatcher = Connection<MaybeHttpsStream<TokioIo<OriginSocket>>, CallUpload, UploadExecutor>;

pub struct Multiplexed {
    connector: HttpsConnector<Connector>,
    connect_timeout: Duration,
    connections: Mutex<Vec<OriginConnection>>,
    /// Calls that find no room queue here, so that a burst opens only as many connections as it needs.
    queue: tokio::sync::Mutex<()>,
    stream_ended: Arc<Notify>,
}

/// Room for one call.
struct Vacancy {
    sender: SendRequest<CallUpload>,
    stream: Arc<OriginStream>,
}

impl Multiplexed {
    pub fn new(connector: HttpsConnector<Connector>, connect_timeout: Duration) -> Multiplexed {
        let (connections, queue, stream_ended) = Default::default();
        Multiplexed { connector, connect_timeout, connections, queue, stream_ended }
    }

    /// The response must be given to [`tie_to_body`](super::streams::tie_to_body).
    pub async fn send(&self, address: Uri, mut request: Request<Body>) -> Result<Response<Incoming>, Error> {
        // Each connection that is open now may have ended unnoticed, and a new one gets a try after them.
        let mut retries = self.connections.lock().len().max(1);
        loop {
            let Vacancy { mut sender, stream } = self.find_room(&address).await?;
            let mut error =
                match sender.try_send_request(request.map(|body| CallUpload::new(body, stream.clone()))).await {
                    Ok(mut response) => {
                        response.extensions_mut().insert(stream);
                        return Ok(response);
                    }
                    Err(error) => error,
                };
            // The request comes back if the connection had ended before it could be sent.
            match error.take_message() {
                Some(unsent) if retries > 0 => (request, retries) = (unsent.map(CallUpload::into_body), retries - 1),
                _ => return Err(Error::Broken(cause(&error.into_error()))),
            }
        }
    }

    async fn find_room(&self, address: &Uri) -> Result<Vacancy, Error> {
        if let Some(vacancy) = self.vacancy() {
            return Ok(vacancy);
        }
        match timeout(self.connect_timeout, self.make_room(address)).await {
            Ok(found) => found.map_err(|error| Error::Unreachable(cause(&*error))),
            Err(_) if self.is_at_limit() => {
                Err(Error::Unreachable(format!("all {MOST_CONNECTIONS} HTTP/2 connections are full")))
            }
            Err(_) => Err(Error::Unreachable("no HTTP/2 connection within origin.connect_timeout".into())),
        }
    }

    /// Takes the first connection that has room, so that the later ones fall out of use after a burst. One with a
    /// blocked upload is taken only if no other can be opened.
    fn vacancy(&self) -> Option<Vacancy> {
        let (mut connections, now) = (self.connections.lock(), Instant::now());
        connections.retain(|connection| connection.is_worth_keeping(now));
        let is_clear =
            |connection: &OriginConnection| !connection.streams.has_blocked_upload() && connection.has_room();
        let index = match connections.iter().position(is_clear) {
            None if connections.len() >= MOST_CONNECTIONS => connections.iter().position(OriginConnection::has_room),
            index => index,
        };
        let connection = &mut connections[index?];
        connection.last_chosen = now;
        Some(connection.add_stream())
    }

    fn is_at_limit(&self) -> bool {
        self.connections.lock().len() >= MOST_CONNECTIONS
    }

    /// Opens another connection or, at the limit, waits for a stream to end.
    async fn make_room(&self, address: &Uri) -> Result<Vacancy, BoxError> {
        let _first = self.queue.lock().await;
        loop {
            if let Some(vacancy) = self.vacancy() {
                return Ok(vacancy);
            }
            if !self.is_at_limit() {
                break;
            }
            self.stream_ended.notified().await;
        }
        let socket = self.connector.clone().call(address.clone()).await?;
        let connection = OriginConnection::open(socket, OpenStreams::new(self.stream_ended.clone())).await?;
        let vacancy = connection.add_stream();
        self.connections.lock().push(connection);
        Ok(vacancy)
    }
}

struct OriginConnection {
    sender: SendRequest<CallUpload>,
    /// A task polls it, and takes it out when it ends. It is shared because only it knows the origin's stream limit.
    dispatcher: Arc<Mutex<Option<Dispatcher>>>,
    streams: Arc<OpenStreams>,
    last_chosen: Instant,
}

impl OriginConnection {
    /// Returns when the origin has said how many streams it allows.
    async fn open(
        socket: MaybeHttpsStream<TokioIo<OriginSocket>>,
        streams: Arc<OpenStreams>,
    ) -> Result<OriginConnection, BoxError> {
        let (sender, dispatcher) = Builder::new(UploadExecutor(streams.clone()))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(0)
            .handshake(socket)
            .await?;
        let dispatcher = Arc::new(Mutex::new(Some(dispatcher)));
        let polled = dispatcher.clone();
        tokio::spawn(poll_fn(move |cx| {
            let mut dispatcher = polled.lock();
            dispatcher.take_if(|dispatcher| Pin::new(dispatcher).poll(cx).is_ready());
            if dispatcher.is_some() { Poll::Pending } else { Poll::Ready(()) }
        }));
        let connection = OriginConnection { sender, dispatcher, streams, last_chosen: Instant::now() };
        // hyper gives no signal when the origin's settings arrive.
        while !connection.has_room() {
            if connection.sender.is_closed() {
                return Err("the connection ended during the HTTP/2 handshake".into());
            }
            sleep(Duration::from_millis(1)).await;
        }
        Ok(connection)
    }

    fn has_room(&self) -> bool {
        let open = self.streams.count();
        open < MOST_STREAMS && open < self.dispatcher.lock().as_ref().map_or(0, Dispatcher::current_max_send_streams)
    }

    fn is_worth_keeping(&self, now: Instant) -> bool {
        !self.sender.is_closed() && (self.streams.count() > 0 || now < self.last_chosen + UNUSED_FOR)
    }

    fn add_stream(&self) -> Vacancy {
        Vacancy { sender: self.sender.clone(), stream: self.streams.add() }
    }
}
