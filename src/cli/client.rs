//! Finding a node's admin API, and calling it.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::CommandError;
use super::output;
use crate::body::Body;
use crate::config::{Address, Endpoint, FromText, HttpOrigin, Source};
use crate::origin::Http;
use crate::policy::Request;

/// This is longer than a node's default origin timeout, because `explain` may have to wait for the origin.
const ANSWERS_WITHIN: Duration = Duration::from_secs(60);
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct ConnectionArgs {
    /// A node's admin API: HOST:PORT, a URL or unix:PATH
    /// [default: HERDGATE_ADMIN_LISTEN, the config's, or 127.0.0.1:9280]
    #[arg(long, env = "HERDGATE_ADMIN", value_name = "ADDR", hide_env_values = true)]
    admin: Option<String>,
    /// The admin token; prefer the variable, since other users can see flags
    #[arg(long, env = "HERDGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Take the address and the token from this config file
    #[arg(short, long, env = "HERDGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the API's answer as JSON
    #[arg(long)]
    json: bool,
}

pub struct AdminClient {
    http: Arc<Http>,
    json: bool,
}

impl ConnectionArgs {
    pub fn open(&self) -> Result<AdminClient, CommandError> {
        let source = Source {
            config: self.config.clone(),
            admin_listen: std::env::var("HERDGATE_ADMIN_LISTEN").ok(),
            token: self.token.clone(),
            ..Default::default()
        };
        let address = match self.admin.clone().filter(|address| !address.is_empty()) {
            Some(address) => address,
            None => reachable(source.admin_listen().map_err(CommandError::usage)?).to_string(),
        };
        let scheme = if address.contains("://") || address.starts_with("unix:") { "" } else { "http://" };
        let endpoint = Endpoint::from_text(&format!("{scheme}{address}")).map_err(|_| {
            CommandError::usage(anyhow!("--admin (or HERDGATE_ADMIN): expected HOST:PORT, https://HOST or unix:PATH"))
        })?;
        let mut headers = HeaderMap::new();
        if let Some(token) = source.admin_token().map_err(CommandError::usage)? {
            let bearer = HeaderValue::from_text(&format!("Bearer {}", token.expose()));
            headers
                .insert(header::AUTHORIZATION, bearer.map_err(|cause| CommandError::usage(anyhow!("token: {cause}")))?);
        }
        let settings = HttpOrigin {
            endpoint,
            host: None,
            headers,
            ca_file: None,
            connect_timeout: Duration::from_secs(5),
            timeout: ANSWERS_WITHIN,
        };
        Ok(AdminClient { http: Http::new(settings)?, json: self.json })
    }
}

/// A node that listens on every address is reached on loopback.
fn reachable(mut address: Address) -> Address {
    if let Address::Tcp(tcp) = &mut address
        && tcp.ip().is_unspecified()
    {
        tcp.set_ip(if tcp.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

impl AdminClient {
    pub async fn get(&self, path: &str, query: &impl serde::Serialize) -> Result<Value, CommandError> {
        self.call(Method::GET, &format!("{path}?{}", serde_html_form::to_string(query)?), Body::default()).await
    }

    pub async fn post(&self, path: &str, body: &impl serde::Serialize) -> Result<Value, CommandError> {
        self.call(Method::POST, path, serde_json::to_vec(body)?.into()).await
    }

    /// Prints an answer as JSON if that was asked for, and otherwise with `describe`.
    pub fn show<T: DeserializeOwned>(
        &self,
        answer: &Value,
        describe: impl FnOnce(&T) -> std::io::Result<()>,
    ) -> Result<T, CommandError> {
        let parsed = T::deserialize(answer).with_context(|| self.not_admin_api())?;
        if self.json { output::json(answer) } else { describe(&parsed) }?;
        Ok(parsed)
    }

    fn not_admin_api(&self) -> String {
        format!("{} does not answer as herdgate's admin API does; is it the admin port?", self.http.settings.endpoint)
    }

    async fn call(&self, method: Method, target: &str, body: Body) -> Result<Value, CommandError> {
        let mut request = Request { uri: target.parse().map_err(CommandError::usage)?, method, ..Default::default() };
        if request.method == Method::POST {
            request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let at = &self.http.settings.endpoint;
        let (head, body) =
            self.http.send(request, body).await.with_context(|| format!("the admin API at {at}"))?.into_parts();
        let Ok(Ok(body)) = tokio::time::timeout(ANSWERS_WITHIN, Limited::new(body, LARGEST_ANSWER).collect()).await
        else {
            return Err(anyhow!("the admin API at {at}: its answer was cut short, stalled or too large").into());
        };
        let not_admin_api = || anyhow!("{} (status {})", self.not_admin_api(), head.status);
        let answer =
            serde_json::from_slice(&body.to_bytes()).ok().filter(Value::is_object).ok_or_else(not_admin_api)?;
        if head.status.is_success() {
            return Ok(answer);
        }
        let cause = answer["error"].as_str().ok_or_else(not_admin_api)?;
        Err(match head.status {
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => CommandError::usage(anyhow!("{cause}")),
            StatusCode::UNAUTHORIZED if self.http.settings.headers.is_empty() => {
                anyhow!("the admin API at {at} needs its token: set HERDGATE_TOKEN, or give --token or --config").into()
            }
            StatusCode::UNAUTHORIZED => anyhow!("the admin API at {at} refused the token").into(),
            status => anyhow!("the admin API at {at} answered {status}: {cause}").into(),
        })
    }
}
