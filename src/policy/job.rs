//! A refresh that any node can run.

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, Version};
use serde::Deserialize;

use super::descriptor::{Recipe, RecipeHeaders};
use super::{Descriptor, Id, Request, Url, encoding};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

/// An encoded request to refresh one entry. It holds no origin address and no credential: the node that takes the job
/// sends it to its own origin.
#[derive(Clone, Debug, PartialEq)]
pub struct Job(Bytes);

const FORMAT: u8 = 1;

impl Job {
    /// The largest POST body that can be part of a key, and so of a job.
    pub const LARGEST_BODY: usize = 64 * 1024;

    /// Asks for `url` as a browser behind an ingress would. A body makes it a POST.
    pub fn new(url: &Url, headers: &[(HeaderName, HeaderValue)], body: Option<&[u8]>) -> Job {
        let mut fields: RecipeHeaders =
            headers.iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into())).collect();
        if url.https && !fields.iter().any(|(name, _)| name == "x-forwarded-proto") {
            fields.push(("x-forwarded-proto".into(), b"https".into()));
        }
        Job::encode(
            &url.host,
            &url.target,
            &Recipe { post: body.is_some(), headers: fields, body: body.unwrap_or_default().into() },
        )
    }

    /// The job that refreshes an entry. `None` if the entry cannot be fetched without a credential.
    pub fn for_entry(descriptor: &Descriptor) -> Option<Job> {
        Some(Job::encode(descriptor.host, descriptor.target, descriptor.recipe.as_ref()?))
    }

    fn encode(host: &str, target: &str, recipe: &Recipe) -> Job {
        Job(encoding::append(vec![FORMAT], &(host, target, recipe)).into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Job {
        Job(Bytes::copy_from_slice(bytes))
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn id(&self) -> Id {
        Id::of(&[&self.0])
    }

    /// The request and its body; `None` if the job is damaged or of an unknown format.
    pub fn request(&self) -> Option<(Request, Bytes)> {
        let (host, target, recipe): (&str, &str, Recipe) =
            postcard::from_bytes(self.0.strip_prefix(&[FORMAT])?).ok()?;
        let mut request = Request {
            method: if recipe.post { Method::POST } else { Method::GET },
            uri: target.parse().ok().filter(|_| target.starts_with('/'))?,
            version: Version::HTTP_11,
            ..Default::default()
        };
        for (name, value) in &recipe.headers {
            request.headers.try_append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?).ok()?;
        }
        let defaults = [(header::HOST, host), (header::ACCEPT_ENCODING, "gzip")];
        for (name, value) in defaults.into_iter().filter(|(_, value)| !value.is_empty()) {
            request.headers.try_entry(name).ok()?.or_try_insert(value.parse().ok()?).ok()?;
        }
        Some((request, Bytes::copy_from_slice(&recipe.body)))
    }
}
