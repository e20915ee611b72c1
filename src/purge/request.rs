//! A purge as an operator or a database asks for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Confirmations, Purger, Source};
use crate::fill::LiveConfig;
use crate::machine::Unavailable;
use crate::policy::sql::FoldedTags;
use crate::policy::{Job, Priority, Purge, Selector, Url, tags};

const MOST_SELECTORS: usize = 10_000;
const MOST_IN_ALL_TAGS: usize = 32;
const MOST_REFRESHED: usize = 100_000;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with urls, prefixes, tags, all_tags or everything")]
pub struct PurgeRequest {
    pub urls: Vec<String>,
    pub prefixes: Vec<String>,
    pub tags: Vec<String>,
    pub all_tags: Vec<String>,
    pub everything: bool,
    pub soft: bool,
    pub refresh: bool,
    pub dry_run: bool,
}

pub enum Purged {
    /// A dry run, with the entries that would go.
    Counted(u64),
    Done {
        confirmations: Confirmations,
        queued: Option<usize>,
    },
}

impl PurgeRequest {
    /// The error names the field and the cause. An empty list is no error here.
    pub fn selectors(&self, site: &LiveConfig) -> Result<Vec<Selector>, String> {
        if self.urls.len() + self.prefixes.len() + self.tags.len() > MOST_SELECTORS {
            return Err(format!("at most {MOST_SELECTORS} urls, prefixes and tags can be given at once"));
        }
        if self.all_tags.len() > MOST_IN_ALL_TAGS {
            return Err(format!("all_tags: at most {MOST_IN_ALL_TAGS} can be given"));
        }
        for (field, list) in [("tags", &self.tags), ("all_tags", &self.all_tags)] {
            if let Some(index) = list.iter().position(|tag| tag.is_empty() || tag.len() > tags::LONGEST) {
                return Err(format!("{field}[{index}]: a tag has 1 to {} bytes", tags::LONGEST));
            }
        }
        let parse = |field, list: &[String]| -> Result<Vec<Url>, String> {
            list.iter()
                .enumerate()
                .map(|(index, url)| url.parse().map_err(|error| format!("{field}[{index}]: {error}")))
                .collect()
        };
        let (urls, prefixes) = (parse("urls", &self.urls)?, parse("prefixes", &self.prefixes)?);
        // These go first, because an event shows the last selector.
        let mut selectors = self.other_spellings(site, &urls, &prefixes);
        selectors.extend(urls.iter().flat_map(|url| site.selectors(url)));
        selectors.extend(prefixes.iter().map(|url| Selector::prefix(&url.host, &url.target)));
        selectors.extend(self.tags.iter().cloned().map(Selector::Tag));
        selectors.extend((!self.all_tags.is_empty()).then(|| Selector::AllTags(self.all_tags.clone())));
        selectors.extend(self.everything.then_some(Selector::Everything));
        Ok(selectors)
    }

    /// Selects the entries of SQL routes that spell a text parameter otherwise than this request does.
    fn other_spellings(&self, site: &LiveConfig, urls: &[Url], prefixes: &[Url]) -> Vec<Selector> {
        let (mut any, mut all) = (BTreeSet::new(), BTreeSet::new());
        for folded in site.folded_tags() {
            any.extend(urls.iter().filter_map(|url| folded.for_url(&url.target)));
            any.extend(prefixes.iter().filter_map(|url| folded.for_prefix(&url.target)));
            any.extend(self.tags.iter().flat_map(|tag| folded.for_tag(tag)).filter(|tag| FoldedTags::is_internal(tag)));
            all.extend(folded.for_all_tags(&self.all_tags).filter(|tags| *tags != self.all_tags));
        }
        // One tag can have many folded forms, and they must not flood the log.
        if any.len() > MOST_SELECTORS {
            any = site.folded_tags().map(FoldedTags::whole_route).collect();
        }
        any.into_iter().map(Selector::Tag).chain(all.into_iter().map(Selector::AllTags)).collect()
    }
}

impl Purger {
    /// The outer error is the request's, and nothing is purged then. The work goes on if the caller stops waiting.
    pub async fn submit(
        self: &Arc<Purger>,
        request: PurgeRequest,
        source: Source,
    ) -> Result<Result<Purged, Unavailable>, String> {
        let selectors = request.selectors(&self.cache.site.load())?;
        if selectors.is_empty() {
            return Err("nothing is selected: give urls, prefixes, tags, all_tags or everything".into());
        }
        let this = self.clone();
        Ok(self
            .cache
            .tasks
            .spawn(async move { this.carry_out(&request, selectors, source).await })
            .await
            .unwrap_or(Err(Unavailable)))
    }

    async fn carry_out(
        &self,
        request: &PurgeRequest,
        selectors: Vec<Selector>,
        source: Source,
    ) -> Result<Purged, Unavailable> {
        if request.dry_run {
            return Ok(Purged::Counted(self.fold(selectors, 0, |count, _| *count += 1).await?));
        }
        // The entries are listed first, since the purge hides them.
        let mut jobs = Vec::new();
        if request.refresh {
            let collect = |jobs: &mut Vec<Job>, summary: crate::policy::stored::Summary| {
                jobs.extend(Job::for_entry(&summary.descriptor()).filter(|_| jobs.len() < MOST_REFRESHED));
            };
            jobs = self.fold(selectors.clone(), jobs, collect).await.unwrap_or_default();
        }
        let confirmations = self
            .purge(selectors.into_iter().map(|selector| Purge { selector, soft: request.soft }).collect(), source)
            .await;
        // Also when Redis was not reached: the caller's retry would no longer find the entries.
        let queued = if request.refresh { Some(self.refreshes.submit(&jobs, Priority::Normal).await) } else { None };
        Ok(Purged::Done { confirmations: confirmations?, queued })
    }
}
