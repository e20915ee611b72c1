//! A route's `sql` and `query`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::DatabaseConfig;
use super::error::{At, Invalid};
use super::params::NamedKind;
use super::text::{FromText, ShortOrLong, Text};
use crate::policy::sql::{Cardinality, Dialect, Param, Query, Returns, Sql, Statement};
use crate::policy::tags::{self, Template};
use crate::policy::{Credentials, KeyRules, ParamKind, Route};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with database, query and returns")]
pub struct SqlSettings {
    /// A name under `databases`. May be left out if there is only one.
    database: Option<Text<String>>,
    /// One SELECT, with parameters written as :name.
    query: Text<String>,
    returns: Returns,
    /// MariaDB reports JSON as text. These columns are sent as JSON, and not as strings.
    #[serde(default)]
    json_columns: Vec<Text<String>>,
}

pub type QueryParams = BTreeMap<String, ShortOrLong<NamedKind, QueryParam>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueryParam {
    /// int, decimal, bool, uuid or text. Default text.
    #[serde(rename = "type")]
    kind: Option<Text<NamedKind>>,
    /// A regular expression that the whole of a text must match.
    pattern: Option<Text<regex_lite::Regex>>,
    /// The value when the request gives none.
    default: Option<Text<String>>,
    /// true binds NULL when the request gives none. Default false.
    optional: Text<bool>,
    /// true takes the name repeated, and binds an array. set also sorts it and drops repeats. Default false.
    list: Text<Cardinality>,
    /// The least int, or the least length of a text.
    min: Option<Text<i64>>,
    /// The greatest int, or the greatest length of a text.
    max: Option<Text<i64>>,
}

impl FromText for i64 {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("expected a whole number, not `{text}`"))
    }
}

impl FromText for Cardinality {
    fn from_text(text: &str) -> Result<Self, String> {
        match bool::from_text(text) {
            Ok(list) => Ok(if list { Cardinality::List } else { Cardinality::Single }),
            Err(_) if text == "set" => Ok(Cardinality::Set),
            Err(_) => Err(format!("expected true, false or set, not `{text}`")),
        }
    }
}

impl QueryParam {
    fn validate(&self, name: &str, at: &At) -> Result<Param, Invalid> {
        let kind = match (self.kind.as_ref().map_or(ParamKind::Text, |kind| kind.0.0.clone()), &self.pattern) {
            (ParamKind::Text, Some(pattern)) => ParamKind::Pattern(pattern.0.clone()),
            (_, Some(_)) => return Err(at.then("pattern").invalid("applies to text only")),
            (kind, None) => kind,
        };
        let [min, max] = [&self.min, &self.max].map(|bound| bound.as_ref().map(|bound| bound.0));
        let sized = matches!(kind, ParamKind::Int | ParamKind::Text | ParamKind::Pattern(_));
        at.clone().require(sized || min.or(max).is_none(), "min and max apply to int and text only")?;
        at.then("max").require(min.zip(max).is_none_or(|(min, max)| min <= max), "is below min")?;
        let (cardinality, optional) = (self.list.0, self.optional.0);
        let mut param = Param { cardinality, optional, min, max, ..Param::required(name, false, kind) };
        if let Some(Text(default)) = &self.default {
            at.then("optional").require(!optional, "has no effect beside a default")?;
            let invalid = || at.then("default").invalid(format!("must be {}", param.expectation()));
            param.default = Some(param.canonical(default.into()).ok_or_else(invalid)?.into());
        }
        Ok(param)
    }
}

fn params(route: &Route, query: &QueryParams, at: &At) -> Result<Vec<Param>, Invalid> {
    let path: Template = route.path.parse().map_err(|cause| at.then("path").invalid(cause))?;
    let in_path = |name: &str| {
        let declared = route.params.iter().find(|(declared, _)| declared == name);
        Param::required(name, true, declared.map_or(ParamKind::Text, |(_, kind)| kind.clone()))
    };
    let mut params: Vec<_> = path.parameters().map(in_path).collect();
    for (name, settings) in query {
        let at = at.then("query").then(name);
        let word = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        at.clone().require(word, "a name has letters, digits and underscores, and does not begin with a digit")?;
        at.clone().require(params.iter().all(|param| param.name != *name), "is also a parameter of the path")?;
        params.push(match settings {
            ShortOrLong::Short(kind) => Param::required(name, false, kind.0.0.clone()),
            ShortOrLong::Long(settings) => settings.validate(name, &at)?,
        });
    }
    Ok(params)
}

/// A client chooses the length of a list, and must not be able to give an entry more tags than it can hold.
fn check_tags(templates: &[Template], params: &[Param], at: &At) -> Result<(), Invalid> {
    let is_text = |name: &str| params.iter().any(|param| param.name == name && param.is_text());
    // Text adds folded tags: some for the URL, and one beside each tag that has text in it.
    let in_path = params.iter().filter(|param| param.in_path).count();
    let mut most = if params.iter().any(Param::is_text) { in_path + 2 } else { 0 };
    for template in templates {
        let lists =
            params.iter().filter(|param| param.is_list() && template.parameters().any(|name| name == param.name));
        let forms = if template.parameters().any(is_text) { 2 } else { 1 };
        most += match lists.count() {
            0 => forms,
            1 => forms * Param::LONGEST_LIST,
            _ => return Err(at.then("tags").invalid(format!("{} names more than one list", template.as_str()))),
        };
    }
    let cause = format!(
        "could give more than {} tags, since a list has up to {} and a tag with text counts twice",
        tags::MOST,
        Param::LONGEST_LIST
    );
    at.then("tags").require(most <= tags::MOST, cause)
}

impl SqlSettings {
    fn database<'a>(&self, databases: &'a [DatabaseConfig], at: At) -> Result<&'a DatabaseConfig, Invalid> {
        match (&self.database, databases) {
            (Some(Text(name)), _) => {
                let found = databases.iter().find(|database| database.name == *name);
                found.ok_or_else(|| at.invalid(format!("`{name}` is not under `databases`")))
            }
            (None, [only]) => Ok(only),
            (None, _) => Err(at.invalid("is required, unless `databases` has exactly one")),
        }
    }

    /// Makes `route` an SQL route, and drops what it has inherited that only an HTTP origin has a use for.
    pub fn apply(
        &self,
        mut route: Route,
        query: &QueryParams,
        databases: &[DatabaseConfig],
        at: &At,
    ) -> Result<Route, Invalid> {
        let own = at.then("sql");
        let database = self.database(databases, own.then("database"))?;
        let dialect = database.server.dialect();
        let params = params(&route, query, at)?;
        let names: Vec<_> = params.iter().map(|param| param.name.as_str()).collect();
        let statement =
            Statement::scan(&self.query.0, dialect, &names).map_err(|error| own.then("query").invalid(error))?;
        if dialect == Dialect::Postgres {
            if let Some(placeholder) =
                statement.placeholders().find(|placeholder| placeholder.in_list && params[placeholder.param].is_list())
            {
                let name = names[placeholder.param];
                return Err(own
                    .then("query")
                    .invalid(format!("a list is an array: write = ANY(:{name}) for IN (:{name})")));
            }
            own.then("json_columns")
                .require(self.json_columns.is_empty(), "is for MySQL; cast the column with ::json")?;
        }
        at.then("ttl")
            .require(!route.ttl.is_zero(), "is required on an SQL route, since a database states no freshness")?;
        if database.listen.is_some() {
            route.tags.push(database.tag().parse().map_err(|cause| own.then("database").invalid(cause))?);
        }
        check_tags(&route.tags, &params, at)?;
        let query = Query {
            database: database.name.clone(),
            identity: database.server.identity(),
            statement,
            returns: self.returns,
            json_columns: self.json_columns.iter().map(|column| column.0.clone()).collect(),
            params,
        };
        let mut sql = Sql::new(query, &route.path).ok_or_else(|| at.then("path").invalid("is not a valid path"))?;
        sql.null_response = route.null_response.clone();
        Ok(Route {
            sql: Some(sql.into()),
            cache: true,
            cache_post: false,
            overrides: false,
            any_host: true,
            credentials: Credentials::default(),
            key: KeyRules { version: route.key.version, ..Default::default() },
            ..route
        })
    }
}
