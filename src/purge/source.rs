//! Who asked for a purge, for metrics and events.

use crate::events::{self, Kind};
use crate::metrics::METRICS;
use crate::policy::sql::FoldedTags;
use crate::policy::{Purge, Selector};

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum PurgeSource {
    Admin,
    /// A PURGE on the proxy's port.
    Request,
    Write,
    Database,
    /// Read from the log.
    Fleet,
}

impl PurgeSource {
    /// Counts purges that have been applied on this node together.
    pub(super) fn note<'a>(self, purges: impl IntoIterator<Item = &'a Purge>) {
        let name: &str = self.into();
        METRICS.purges.with_label_values(&[name]).inc();
        let is_shown = |purge: &&Purge| !matches!(&purge.selector, Selector::Tag(tag) if FoldedTags::is_internal(tag));
        let Some((others, last)) = purges.into_iter().filter(is_shown).enumerate().last() else { return };
        tracing::debug!(source = name, others, "purged {}", last.selector);
        // Every write purges its own URL, which would drown all other events.
        if self != PurgeSource::Write || others > 0 {
            let more = if others > 0 { format!(" and {others} more") } else { String::new() };
            let how = if last.soft { "soft" } else { "hard" };
            events::record(Kind::Purge, format!("{}{more}", last.selector), format!("{how}, from {name}"));
        }
    }
}
