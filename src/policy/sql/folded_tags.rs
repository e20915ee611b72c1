//! Internal tags by which a purge reaches every spelling of a route's text parameters.
//!
//! An entry's URL and tags are spelt as the client wrote them, but a purge uses the spelling in the database row. So
//! the entry also gets tags in which each text value is folded, and the purge also names its targets in that form. The
//! purge log treats these as ordinary tags.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use super::{Param, Sql, fold};
use crate::policy::tags::Template;
use crate::policy::{Id, Matched, ParamKind, Route};

const PREFIX: &str = "herdgate:folded:";
/// A tag that fits a template in more ways than this purges the whole route.
const MOST_SPLITS: usize = 16;
/// Stands for a parameter in a rendered template.
const HOLE: &str = "\0";

/// The folded tags of one SQL route that has a text parameter.
#[derive(Clone, Copy)]
pub struct FoldedTags<'a> {
    sql: &'a Sql,
    templates: &'a [Template],
}

fn folded_tag(template: &Template, values: &[String]) -> String {
    let parts: Vec<_> = [template.as_str().as_bytes()].into_iter().chain(values.iter().map(String::as_bytes)).collect();
    format!("{PREFIX}{}", Id::of(&parts))
}

fn folded_value(param: &Param, value: &str) -> String {
    if param.is_text() { fold(value) } else { param.kind.canonical(value.into()).unwrap_or_default().into() }
}

/// Each list of values with which the template gives this tag. `None` if there are too many.
fn splits<'t>(template: &Template, tag: &'t str) -> Option<Vec<Vec<&'t str>>> {
    let pattern = template.render(|_| Some(HOLE.into()));
    let Some((first, others)) = pattern.split_once(HOLE) else {
        return Some(vec![Vec::new(); (pattern == tag).into()]);
    };
    let mut separators: Vec<_> = others.split(HOLE).collect();
    let last = separators.pop().unwrap_or_default();
    // The last element of each split is the text that has not been split yet.
    let mut splits = Vec::from_iter(tag.strip_prefix(first).and_then(|rest| Some(vec![rest.strip_suffix(last)?])));
    for separator in separators {
        for mut split in std::mem::take(&mut splits) {
            let rest = split.pop()?;
            for at in 0..=rest.len() {
                let Some((value, after)) = rest.split_at_checked(at) else { continue };
                splits.extend(after.strip_prefix(separator).map(|after| [&split[..], &[value, after]].concat()));
            }
            if splits.len() > MOST_SPLITS {
                return None;
            }
        }
    }
    Some(splits)
}

impl<'a> FoldedTags<'a> {
    pub fn of(route: &'a Route) -> Option<FoldedTags<'a>> {
        let sql = route.sql.as_deref().filter(|sql| sql.query.params.iter().any(Param::is_text))?;
        Some(FoldedTags { sql, templates: &route.tags })
    }

    /// Listings leave such tags out.
    pub fn is_internal(tag: &str) -> bool {
        tag.starts_with(PREFIX)
    }

    /// The folded tags for the entry of this target. Its URL gives one tag for each number of leading path parameters,
    /// from none to all, and one for the path with the query.
    pub fn for_entry(self, target: &str) -> BTreeSet<String> {
        let path = self.path_values(target).unwrap_or_default();
        let mut tags: BTreeSet<_> = (0..=path.len()).map(|known| folded_tag(&self.sql.path, &path[..known])).collect();
        tags.extend(self.for_url(target));
        let bindings = self.sql.bindings(target).unwrap_or_default();
        for template in self.templates {
            let values = self.sql.template_values(template, &bindings);
            tags.extend(values.iter().filter_map(|values| self.for_values(template, values)));
        }
        tags
    }

    /// Selects every spelling of a URL.
    pub fn for_url(self, target: &str) -> Option<String> {
        let query = target.split_once('?').unwrap_or_default().1;
        let mut values = self.path_values(target)?;
        for param in self.sql.query.params.iter().filter(|param| !param.in_path) {
            // The row's own spelling need not fit the pattern and the bounds that requests must fit.
            let any_text = Param { kind: ParamKind::Text, min: None, max: None, ..param.clone() };
            let given = any_text.read(query).ok()?;
            let folded: BTreeSet<_> = given.iter().map(|value| folded_value(param, value) + ",").collect();
            values.push(folded.into_iter().collect());
        }
        Some(folded_tag(&self.sql.path, &values))
    }

    /// Selects every spelling of a URL's path, with any query.
    pub fn for_path(self, target: &str) -> Option<String> {
        Some(folded_tag(&self.sql.path, &self.path_values(target)?))
    }

    /// Selects every spelling of the path segments that a prefix holds whole, whatever follows them.
    pub fn for_prefix(self, prefix: &str) -> Option<String> {
        let (whole, begun) = match prefix.split_once('?') {
            Some((path, _)) => (path, None),
            None => prefix.rsplit_once('/').map(|(whole, begun)| (whole, Some(begun)))?,
        };
        let pattern = self.sql.path.render(|_| Some(HOLE.into()));
        let has_catch_all = self.sql.path.as_str().contains("{*");
        let rest: Vec<_> = pattern.split('/').skip(whole.split('/').count()).collect();
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let unknown = match (begun, rest.first()) {
            (None, _) => return self.for_path(whole),
            (Some(_), None) if has_catch_all => 1,
            (Some(begun), Some(next)) if next.contains(HOLE) || decoded(next).starts_with(&*decoded(begun)) => {
                rest.iter().filter(|segment| segment.contains(HOLE)).count()
            }
            _ => return None,
        };
        let values = self.path_values(&[&[whole], &rest[..]].concat().join("/"))?;
        Some(folded_tag(&self.sql.path, &values[..values.len().saturating_sub(unknown)]))
    }

    /// The tags that together select the route's entries that have `tag` in any spelling. They include `tag` itself if
    /// a template without a text parameter can produce it.
    pub fn for_tag(self, tag: &str) -> BTreeSet<String> {
        let mut tags = BTreeSet::new();
        for template in self.templates {
            let Some(splits) = splits(template, tag) else { return [self.whole_route()].into() };
            tags.extend(splits.iter().map(|values| self.for_values(template, values).unwrap_or_else(|| tag.into())));
        }
        tags
    }

    /// Translates a purge of the entries that have all of `tags`. An entry that has them all, in any spelling, also has
    /// all the tags that are returned. `None` if no entry of this route can have them all.
    pub fn for_all_tags(self, tags: &[String]) -> Option<Vec<String>> {
        let one = |tag: &String| {
            let mut choices = self.for_tag(tag);
            if choices.len() > 1 { Some(self.whole_route()) } else { choices.pop_first() }
        };
        tags.iter().map(one).collect()
    }

    /// Selects all of the route's entries.
    pub fn whole_route(self) -> String {
        folded_tag(&self.sql.path, &[])
    }

    /// `None` if the template names no text parameter, since its tags then have only one spelling.
    fn for_values(self, template: &Template, values: &[&str]) -> Option<String> {
        let params = || template.parameters().filter_map(|name| self.sql.query.params.get(self.sql.position(name)?));
        let values: Vec<_> = params().zip(values).map(|(param, value)| folded_value(param, value)).collect();
        params().any(Param::is_text).then(|| folded_tag(template, &values))
    }

    /// The folded values of the path's parameters, in order. `None` if the path does not match this route.
    fn path_values(self, target: &str) -> Option<Vec<String>> {
        let params = self.sql.query.params.iter().filter(|param| param.in_path);
        let read = |matched: &Matched, _: &str| {
            Ok(params.map(|param| folded_value(param, &matched.decoded(&param.name))).collect())
        };
        self.sql.split(target, read).ok()
    }
}
