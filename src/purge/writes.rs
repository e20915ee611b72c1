//! What a write through the proxy purges (RFC 9111 §4.4, RFC 9875 §3).

use std::collections::BTreeSet;

use http::Uri;
use http::header::{self, HeaderMap};

use crate::fill::LiveConfig;
use crate::policy::sql::FoldedTags;
use crate::policy::{Purge, Request, Route, Selector, Url, fields, host, tags};

/// What is kept of a write while the origin handles it.
pub struct Write {
    host: String,
    uri: Uri,
    tags: Vec<String>,
    soft: bool,
}

impl Write {
    pub fn new(live: &LiveConfig, route: &Route, request: &Request) -> Write {
        let tags = live.render(request, route, &route.purge_on_write.tags);
        Write { host: request.host().into(), uri: request.uri.clone(), tags, soft: route.purge_on_write.soft }
    }

    /// Its own URL, and those on the same host that the response names.
    fn urls(&self, response: &HeaderMap) -> Vec<Url> {
        let own = Url {
            https: false,
            host: self.host.clone(),
            target: self.uri.path_and_query().map_or("/", |target| target.as_str()).into(),
        };
        let named = [header::LOCATION, header::CONTENT_LOCATION].into_iter().filter_map(|name| {
            let reference = str::from_utf8(fields::bytes(response, name)?).ok()?;
            let url: Url = url::Url::parse(&own.to_string()).ok()?.join(reference).ok()?.as_str().parse().ok()?;
            (host::normalized(&url.host) == host::normalized(&own.host) && url.target != own.target).then_some(url)
        });
        let mut urls: Vec<_> = named.collect();
        urls.insert(0, own);
        urls
    }

    /// What it purges once the origin has answered with these headers. Each purge of a URL comes with its target.
    pub fn purges(&self, live: &LiveConfig, response: &HeaderMap) -> Vec<(Purge, Option<String>)> {
        let written = self.urls(response);
        let targets = written.iter().flat_map(|url| live.keyed_targets(url));
        let urls = targets.map(|target| (Selector::written(&self.host, &target), Some(target)));
        let groups =
            tags::groups(response, "cache-group-invalidation").filter_map(|tag| String::from_utf8(tag.into()).ok());
        let tags: Vec<_> = self.tags.iter().cloned().chain(groups).filter(|tag| tag.len() <= tags::LONGEST).collect();
        let mut spellings = BTreeSet::new();
        for folded in live.folded_tags() {
            // The first URL is the write's own, and an SQL route takes no writes.
            spellings.extend(written.iter().skip(1).filter_map(|url| folded.for_path(&url.target)));
            spellings
                .extend(tags.iter().flat_map(|tag| folded.for_tag(tag)).filter(|tag| FoldedTags::is_internal(tag)));
        }
        // The folded tags go first, because an event shows the last selector.
        let by_tag = |tag| (Selector::Tag(tag), None);
        let selectors = spellings.into_iter().map(by_tag).chain(urls).chain(tags.into_iter().map(by_tag));
        selectors.map(|(selector, target)| (Purge { selector, soft: self.soft }, target)).collect()
    }
}
