//! `refreshers`, and the jobs that a list of URLs stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use http::header::{self, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{At, Invalid};
use super::origin::header_map;
use super::routes::CacheMethod;
use super::text::Text;
use crate::policy::{
    Cookie, CookieClass, HeaderClass, Job, Priority, RequestFlags, Route, Router, Url, UrlError, expand_ranges,
};

const MOST_JOBS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Refresher {
    pub jobs: Vec<Job>,
    pub every: Duration,
    pub priority: Priority,
}

impl Refresher {
    /// The time between two of its jobs when they are spread over the period.
    pub fn step(&self) -> Duration {
        self.every / self.jobs.len().max(1) as u32
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with urls and every")]
pub struct Schedule {
    /// Whole URLs, as a browser asks for them. They may hold ranges: {1..10} or {0..90..10}.
    urls: Vec<Text<String>>,
    /// The period.
    every: Text<Duration>,
    #[serde(default)]
    priority: Priority,
    /// GET or POST. Default GET.
    method: Option<Text<CacheMethod>>,
    /// Request headers that choose the entry. Credentials belong in origin.headers.
    #[serde(default)]
    headers: BTreeMap<String, Text<HeaderValue>>,
    /// The body of a POST.
    body: Option<Text<String>>,
}

/// Makes a job for each URL, after expanding ranges. An error comes with the index of the URL that caused it.
pub fn jobs_for(
    urls: &[String],
    headers: &[(HeaderName, HeaderValue)],
    body: Option<&[u8]>,
    routes: &[Route],
    router: &Router,
) -> Result<Vec<Job>, (usize, String)> {
    let job = |text: &String| -> Result<Job, String> {
        let url: Url = text.parse().map_err(|error| format!("{error}"))?;
        let route = &routes[router.find(&url.host, &Router::plain(url.path()).0).index];
        if let Some(Err(unfit)) = route.sql.as_ref().map(|sql| sql.bindings(&url.target)) {
            return Err(unfit.to_string());
        }
        if url.host.is_empty() && !route.any_host {
            return Err("needs the host that clients use, which is part of the key: http://shop.example/page".into());
        }
        if !route.cache || (body.is_some() && !route.cache_post) {
            return Err(format!("its route, {}, does not cache this request; see cache and cache_methods", route.name));
        }
        let job = Job::new(&url, headers, body);
        let (request, body) = job.request().ok_or("is not a valid URL")?;
        let is_credential = |name: &&HeaderName| match **name {
            header::COOKIE => Cookie::all(&request.headers).any(|cookie| cookie.class(route) != CookieClass::Named),
            _ => HeaderClass::of(name, route) == HeaderClass::Credential,
        };
        if let Some(name) = request.headers.keys().find(is_credential) {
            return Err(format!("{name} is a credential, and jobs are kept in Redis; put it in origin.headers"));
        }
        let mut flags = RequestFlags::scan(&request, route, false);
        if request.method == Method::POST {
            flags.scan_body(&request, Some(&body));
        }
        match flags.bypass.filter(|_| route.sql.is_none() && flags.writes(&request.method, route)) {
            Some(cause) => Err(format!("is never cached or repeated, because {cause}")),
            None => Ok(job),
        }
    };
    let (mut jobs, mut size) = (Vec::new(), 0);
    for (index, pattern) in urls.iter().enumerate() {
        for text in expand_ranges(pattern).map_err(|error| (index, error.to_string()))? {
            jobs.push(job(&text).map_err(|cause| (index, cause))?);
            size += text.len();
        }
        if size > Url::LARGEST_LIST {
            return Err((index, UrlError::TooLarge.to_string()));
        }
        if jobs.len() > MOST_JOBS {
            return Err((index, format!("the list gives more than {MOST_JOBS} URLs")));
        }
    }
    Ok(jobs)
}

pub fn validate(schedules: Vec<Schedule>, routes: &[Route], router: &Router) -> Result<Vec<Refresher>, Invalid> {
    let validate = |(index, schedule): (usize, Schedule)| {
        let at = At::key("refreshers").index(index);
        at.then("urls").require(!schedule.urls.is_empty(), "is empty")?;
        at.then("every").require(schedule.every.0 >= Duration::from_millis(100), "must be at least 100ms")?;
        let post = schedule.method.is_some_and(|method| method.0 == CacheMethod::Post);
        at.then("body").require(post || schedule.body.is_none(), "needs method: POST")?;
        let body = post.then(|| schedule.body.unwrap_or_default().0);
        let fits = body.as_ref().is_none_or(|body| body.len() <= Job::LARGEST_BODY);
        at.then("body").require(fits, format!("has at most {} bytes", Job::LARGEST_BODY))?;
        let headers = header_map(schedule.headers, &at.then("headers"))?;
        let typed = body.as_ref().is_none_or(String::is_empty) || headers.contains_key(header::CONTENT_TYPE);
        at.then("headers").require(typed, "needs the Content-Type that clients send, which is part of the key")?;
        let headers: Vec<_> = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let urls: Vec<_> = schedule.urls.into_iter().map(|url| url.0).collect();
        let jobs = jobs_for(&urls, &headers, body.as_deref().map(str::as_bytes), routes, router);
        let jobs = jobs.map_err(|(index, cause)| at.then("urls").index(index).invalid(cause))?;
        Ok(Refresher { jobs, every: schedule.every.0, priority: schedule.priority })
    };
    schedules.into_iter().enumerate().map(validate).collect()
}
