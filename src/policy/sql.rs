//! The rules of a route that a database answers: which requests fit it, and what they bind.

mod flags;
mod fold;
mod folded_tags;
mod params;
mod statement;

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::tags::{self, Template};
use super::{Matched, NullResponse, RoutePattern, Router};

pub use flags::restrict_flags;
pub use fold::fold;
pub use folded_tags::FoldedTags;
pub use params::{BadValue, Cardinality, Param, Values};
pub use statement::{Dialect, Statement};

const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'?').add(b'#');

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
pub enum Returns {
    /// An object. No row is a 404, and several rows are an error.
    One,
    /// An array of objects.
    Many,
}

/// Why a request is answered without the cache or the origin.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("its path does not fit the route's params, so it gets a 404")]
    Path,
    #[error("the config has no origin, so it gets a 404")]
    Unrouted,
    #[error("an SQL route answers only GET and HEAD, so it gets a 405")]
    Method,
    #[error("{0}, so it gets a 400")]
    Query(Box<BadValue>),
}

#[derive(Debug)]
pub struct Query {
    pub database: String,
    /// Identifies the database behind the name, so that entries are not reused when the name is pointed at another one.
    pub identity: String,
    pub statement: Statement,
    pub returns: Returns,
    /// Columns whose text is JSON, although their type does not say so.
    pub json_columns: Vec<String>,
    /// The path's parameters in their order, and then the query string's, sorted by name.
    pub params: Vec<Param>,
}

#[derive(Debug)]
pub struct Sql {
    pub query: Query,
    /// The route's `null_response`. It is needed here for an empty result that is not stored.
    pub null_response: Option<NullResponse>,
    path: Template,
    /// A router with only this route, so that `/posts/007` still matches it when another route takes `/posts/7`.
    router: Router,
}

impl Sql {
    /// `None` if the path is not one that a route can have.
    pub fn new(query: Query, path: &str) -> Option<Sql> {
        let alone = [RoutePattern::default(), RoutePattern { host: None, path }];
        let path = Router::plain(path).0.parse().ok()?;
        Some(Sql { query, null_response: None, path, router: Router::new(&alone).ok()? })
    }

    /// Rejects a path that is not UTF-8. The router replaces invalid bytes, so the query would get other text than the
    /// client sent.
    pub fn check_path(sent: &str) -> Result<(), Unfit> {
        if sent.contains('%') && percent_decode_str(sent).decode_utf8().is_err() { Err(Unfit::Path) } else { Ok(()) }
    }

    /// The values of each of the query's `params`.
    fn values<'a>(&'a self, matched: &Matched<'a>, query: &'a str) -> impl Iterator<Item = Result<Values<'a>, Unfit>> {
        self.query.params.iter().map(move |param| {
            if param.in_path {
                let value = param.canonical(matched.decoded(&param.name));
                value.map(|value| Values::from_buf([value])).ok_or(Unfit::Path)
            } else {
                param.read(query).map_err(|bad| Unfit::Query(bad.into()))
            }
        })
    }

    /// The one target that stands for all requests that bind the same values.
    pub fn target(&self, matched: &Matched, query: &str) -> Result<String, Unfit> {
        let mut all = smallvec::SmallVec::<[Values; 4]>::new();
        for values in self.values(matched, query) {
            all.push(values?);
        }
        let path =
            self.path.render(|name| Some(utf8_percent_encode(all[self.position(name)?].first()?, IN_VALUE).into()));
        let mut target = match utf8_percent_encode(&path, IN_PATH).into() {
            Cow::Owned(escaped) => escaped,
            Cow::Borrowed(_) => path,
        };
        let mut separator = "?";
        for (param, values) in self.query.params.iter().zip(&all) {
            if param.in_path || param.is_default(values) {
                continue;
            }
            for value in values {
                target.extend([std::mem::replace(&mut separator, "&"), &param.name, "="]);
                target.extend(utf8_percent_encode(value, IN_VALUE));
            }
        }
        Ok(target)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.query.params.iter().position(|param| param.name == name)
    }

    /// Hands the parts of a target of this route to `read`.
    fn split<T>(&self, target: &str, read: impl FnOnce(&Matched, &str) -> Result<T, Unfit>) -> Result<T, Unfit> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = Router::plain(path).0;
        let matched = self.router.find("", &path);
        if matched.index == 0 { Err(Unfit::Path) } else { read(&matched, query) }
    }

    /// [`Sql::target`] for a target that has not been routed.
    pub fn canonical(&self, target: &str) -> Option<String> {
        self.split(target, |matched, query| self.target(matched, query)).ok()
    }

    /// What a target binds to each of the query's `params`. An empty list stands for NULL.
    pub fn bindings(&self, target: &str) -> Result<Vec<Vec<String>>, Unfit> {
        self.split(target, |matched, query| {
            self.values(matched, query).map(|values| Ok(values?.into_iter().map(Cow::into_owned).collect())).collect()
        })
    }

    /// The values of a template's parameters, for each tag that it gives: one for each value of a list, and none if
    /// a value that it names is absent.
    fn template_values<'a>(&self, template: &Template, bindings: &'a [Vec<String>]) -> Vec<Vec<&'a str>> {
        let given = |name| self.position(name).and_then(|position| bindings.get(position)).map_or(&[][..], |all| all);
        let all: Vec<_> = template.parameters().map(given).collect();
        if all.iter().any(|values| values.is_empty()) {
            return Vec::new();
        }
        // A template names at most one list. Each other parameter gives its one value to every tag.
        let count = all.iter().map(|values| values.len()).max().unwrap_or(1);
        let nth_values =
            |nth| all.iter().filter_map(|values| values.get(nth).or(values.first())).map(String::as_str).collect();
        (0..count).map(nth_values).collect()
    }

    pub fn tags(&self, target: &str, templates: &[Template]) -> Vec<String> {
        let Ok(bindings) = self.bindings(target) else { return Vec::new() };
        let mut tags = Vec::new();
        for template in templates {
            for values in self.template_values(template, &bindings) {
                let value = |name: &str| template.parameters().zip(&values).find(|(own, _)| *own == name);
                tags.push(template.render(|name| value(name).map(|(_, value)| Cow::from(*value))));
            }
        }
        // No purge can name a longer tag, and keeping it would let a client make the answer unstorable.
        tags.retain(|tag| (1..=tags::LONGEST).contains(&tag.len()));
        tags
    }

    /// Everything that decides the answer for a target, for the route's fingerprint. Nodes of different versions must
    /// compute the same list.
    pub(super) fn rules(&self) -> Vec<String> {
        let Query { database, identity, statement, returns, json_columns, params } = &self.query;
        let text = statement.render(|placeholder| format!(":{}", params[placeholder.param].name));
        let own = [database, identity, &text, <&str>::from(returns), self.path.as_str(), &json_columns.join(",")];
        let params = params.iter().map(|param| {
            let default = param.default.as_ref().map(|value| format!("={value}")).unwrap_or_default();
            format!("{} {} {}{default}", param.name, <&str>::from(&param.kind), <&str>::from(param.cardinality))
        });
        own.into_iter().map(String::from).chain(params).collect()
    }
}
