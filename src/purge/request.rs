//! A purge as an operator or a database asks for it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::fill::LiveConfig;
use crate::policy::sql::FoldedTags;
use crate::policy::{Selector, Url, tags};

const MOST_SELECTORS: usize = 10_000;
const MOST_IN_ALL_TAGS: usize = 32;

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

impl PurgeRequest {
    /// The error names the field and the cause. An empty list is no error here.
    pub fn selectors(&self, live: &LiveConfig) -> Result<Vec<Selector>, String> {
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
        let mut selectors = self.other_spellings(live, &urls, &prefixes);
        selectors.extend(urls.iter().flat_map(|url| live.selectors(url)));
        selectors.extend(prefixes.iter().map(|url| Selector::prefix(&url.host, &url.target)));
        selectors.extend(self.tags.iter().cloned().map(Selector::Tag));
        selectors.extend((!self.all_tags.is_empty()).then(|| Selector::AllTags(self.all_tags.clone())));
        selectors.extend(self.everything.then_some(Selector::Everything));
        Ok(selectors)
    }

    /// Selects the entries of SQL routes that spell a text parameter otherwise than this request does.
    fn other_spellings(&self, live: &LiveConfig, urls: &[Url], prefixes: &[Url]) -> Vec<Selector> {
        let (mut any, mut all) = (BTreeSet::new(), BTreeSet::new());
        for folded in live.folded_tags() {
            any.extend(urls.iter().filter_map(|url| folded.for_url(&url.target)));
            any.extend(prefixes.iter().filter_map(|url| folded.for_prefix(&url.target)));
            any.extend(self.tags.iter().flat_map(|tag| folded.for_tag(tag)).filter(|tag| FoldedTags::is_internal(tag)));
            all.extend(folded.for_all_tags(&self.all_tags).filter(|tags| *tags != self.all_tags));
        }
        // One tag can have many folded forms, and they must not flood the log.
        if any.len() > MOST_SELECTORS {
            any = live.folded_tags().map(FoldedTags::whole_route).collect();
        }
        any.into_iter().map(Selector::Tag).chain(all.into_iter().map(Selector::AllTags)).collect()
    }
}
