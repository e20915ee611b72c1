//! The one HTTP/2 connection to an origin. hyper's pool is not used, because it would connect to the authority of each
//! request, which is the host that the client asked for.

use std::time::Duration;

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_rustls::HttpsConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::Mutex;
use tower_service::Service;

use super::connector::Connector;
use super::error::{Error, cause};
use crate::body::{Body, BoxError};

pub struct Multiplexed {
    connector: HttpsConnector<Connector>,
    connect_timeout: Duration,
    sender: Mutex<Option<SendRequest<Body>>>,
}

impl Multiplexed {
    pub fn new(connector: HttpsConnector<Connector>, connect_timeout: Duration) -> Multiplexed {
        Multiplexed { connector, connect_timeout, sender: Mutex::default() }
    }

    pub async fn send(&self, address: Uri, request: Request<Body>) -> Result<Response<Incoming>, Error> {
        let mut error = match self.sender(&address).await?.try_send_request(request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        // The request comes back if the connection had ended before it could be sent.
        let answer = match error.take_message() {
            Some(request) => self.sender(&address).await?.send_request(request).await,
            None => Err(error.into_error()),
        };
        answer.map_err(|error| Error::Broken(cause(&error)))
    }

    async fn sender(&self, address: &Uri) -> Result<SendRequest<Body>, Error> {
        let connected = async {
            let mut current = self.sender.lock().await;
            if let Some(sender) = current.as_ref().filter(|sender| !sender.is_closed()) {
                return Ok::<_, BoxError>(sender.clone());
            }
            let socket = self.connector.clone().call(address.clone()).await?;
            let (sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
            tokio::spawn(connection);
            Ok(current.insert(sender).clone())
        };
        let connected = tokio::time::timeout(self.connect_timeout, connected).await;
        connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| Error::Unreachable(cause(&*error)))
    }
}
