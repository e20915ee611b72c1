//! Tells a GraphQL query from a mutation, and an answer from a failure. Both arrive as a POST and a 200.

use std::borrow::Cow;
use std::fmt;

use apollo_parser::Parser;
use apollo_parser::cst::Definition;
use http::header::{self, HeaderMap};
use memchr::memmem;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::{Request, coding, fields};

const DEEPEST: usize = 100;
const MOST_TOKENS: usize = 50_000;
const LARGEST_UNPACKED: usize = 256 * 1024;

/// What a request would run, the safest to cache first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Query,
    /// It cannot be parsed, and nothing in it could write.
    Invalid,
    /// It may be a mutation: it is a persisted document, is past a limit, or could be read in two ways.
    Unclassified,
    /// A mutation or a subscription.
    Mutation,
}

/// What one request, or one member of a batch, names. Servers differ in which of two values they take.
#[derive(Clone, Default)]
struct Call {
    documents: Vec<String>,
    operation_names: Vec<String>,
    /// It has a field that only GraphQL clients send.
    has_graphql_fields: bool,
    has_id: bool,
    has_variables: bool,
}

impl Call {
    /// Some servers read field names without regard to case.
    fn add(&mut self, name: &str, value: Value) {
        match (&*name.to_lowercase(), value) {
            ("query", Value::String(document)) => self.documents.push(document),
            ("operationname", Value::String(name)) if !name.is_empty() => self.operation_names.push(name),
            ("extensions", value) => self.has_graphql_fields |= value.to_string().contains("persistedQuery"),
            ("documentid" | "doc_id" | "queryid" | "operationid", _) => self.has_graphql_fields = true,
            ("id", _) => self.has_id = true,
            ("variables", _) => self.has_variables = true,
            _ => {}
        }
    }

    fn with<'a>(mut self, parameters: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> Call {
        parameters.for_each(|(name, value)| self.add(&name, value.into()));
        self
    }

    /// `None` if it is no GraphQL at all, such as a search for `{"query": "red shoes"}`.
    fn operation(&self) -> Option<Operation> {
        let documents = self.documents.iter().filter_map(|document| classify(document, &self.operation_names));
        let is_persisted =
            self.has_graphql_fields || !self.operation_names.is_empty() || (self.has_id && self.has_variables);
        documents.max().or(is_persisted.then_some(Operation::Unclassified))
    }
}

/// The fields of a JSON object in their order, with any that is given twice.
struct Fields(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
        struct AllFields;
        impl<'de> Visitor<'de> for AllFields {
            type Value = Fields;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Fields)
            }
        }
        deserializer.deserialize_map(AllFields)
    }
}

/// The objects of a JSON body: one, a batch in an array, or one on each line.
fn one_or_batch<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<Vec<T>> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).trim_ascii();
    if json.starts_with(b"[") {
        return serde_json::from_slice(json).ok();
    }
    serde_json::Deserializer::from_slice(json).into_iter().collect::<Result<_, _>>().ok()
}

/// Whether a more lenient parser than ours could find a write in this text.
fn may_write(text: &[u8]) -> bool {
    let has = |word: &str| memmem::find(text, word.as_bytes()).is_some();
    has("{") && (has("mutation") || has("subscription"))
}

/// `None` for text that is not meant as GraphQL.
fn classify(document: &str, operation_names: &[String]) -> Option<Operation> {
    // No operation can do without a selection.
    if !document.contains('{') {
        return None;
    }
    let tree = Parser::new(document).recursion_limit(DEEPEST).token_limit(MOST_TOKENS).parse();
    if tree.errors().next().is_some() {
        let start = document.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        let seems_meant = ["{", "#", "query", "fragment"].iter().any(|word| start.starts_with(word));
        let invalid = seems_meant.then_some(Operation::Invalid);
        return if may_write(document.as_bytes()) { Some(Operation::Unclassified) } else { invalid };
    }
    let mut operations = Vec::new();
    for definition in tree.document().definitions() {
        if let Definition::OperationDefinition(operation) = definition {
            let reads = operation.operation_type().is_none_or(|kind| kind.query_token().is_some());
            let is_named = operation.name().is_some_and(|name| operation_names.iter().any(|it| *it == *name.text()));
            operations.push((if reads { Operation::Query } else { Operation::Mutation }, is_named));
        }
    }
    let named = operations.iter().filter(|(_, is_named)| *is_named).map(|(kind, _)| *kind).max();
    Some(match (named, &operations[..]) {
        // Of two names, a server may take one that the document lacks, and fall back on any operation.
        (Some(kind), _) if operation_names.len() == 1 => kind,
        (_, [(kind, _)]) => *kind,
        _ if operations.iter().any(|(kind, _)| *kind == Operation::Mutation) => Operation::Unclassified,
        _ => Operation::Invalid,
    })
}

/// Whether the query of a GET has a GraphQL document, or names a persisted one.
pub fn may_be_in_url(request: &Request) -> bool {
    request.uri.query().is_some_and(|query| query.contains("query=") || query.contains("persistedQuery"))
}

/// The write in the query of a GET, if there is one. Servers should refuse that, and not all do.
/// Other languages use `?query=` too, and a persisted document can only be a query here.
pub fn in_url(request: &Request) -> Option<Operation> {
    request.uri.query().filter(|query| query.contains("query="))?;
    request.parameters().find(|(name, value)| name == "query" && may_write(value.as_bytes()))?;
    Call::default().with(request.parameters()).operation().filter(|operation| *operation > Operation::Invalid)
}

/// What a POST would run; `None` if it is no GraphQL request.
pub fn in_post(request: &Request, body: &[u8]) -> Option<Operation> {
    let Some(body) = decoded(&request.headers, body, LARGEST_UNPACKED) else { return Some(Operation::Unclassified) };
    let mut call = Call::default().with(request.parameters().chain(request.form(&body)));
    if let Some(batch) = one_or_batch::<Fields>(&body).filter(|batch| !batch.is_empty()) {
        let member = |Fields(fields)| {
            let mut call = call.clone();
            fields.into_iter().for_each(|(name, value)| call.add(&name, value));
            call.operation()
        };
        return batch.into_iter().filter_map(member).max();
    }
    if fields::has_type(&request.headers, "application/graphql") {
        call.documents.push(String::from_utf8_lossy(&body).into());
        return call.operation();
    }
    // An upload in several parts, or JSON that is broken, too deep or in UTF-16.
    let text: Vec<u8> = body.iter().copied().filter(|&byte| byte != 0).collect();
    let hidden =
        request.form(&body).next().is_none() && (may_write(&text) || (is_endpoint(request) && !text.is_empty()));
    call.operation().max(hidden.then_some(if may_write(&text) { Operation::Unclassified } else { Operation::Invalid }))
}

/// Whether the path or the type says GraphQL, for a body that cannot be read.
pub fn is_endpoint(request: &Request) -> bool {
    let path = request.uri.path().to_ascii_lowercase();
    path.contains("graphql") || path.contains("gql") || fields::has_type(&request.headers, "application/graphql")
}

/// A body without its content coding; `None` if that is not gzip, or it unpacks to more than `limit`.
fn decoded<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    if fields::list(headers, header::CONTENT_ENCODING).all(|coding| coding.eq_ignore_ascii_case(b"identity")) {
        return Some(body.into());
    }
    coding::is_gzip(headers).then(|| coding::gunzip(body, limit))?.map(Cow::from)
}

/// Whether an answer, or any in a batch, has a list of `errors` at its top. One that cannot be unpacked may have.
pub fn has_errors(headers: &HeaderMap, body: &[u8], limit: usize) -> bool {
    #[derive(serde::Deserialize)]
    struct Answer {
        errors: Option<Vec<IgnoredAny>>,
    }
    let Some(body) = decoded(headers, body, limit) else { return true };
    let answers = memmem::find(&body, b"\"errors\"").and_then(|_| one_or_batch::<Answer>(&body));
    answers.into_iter().flatten().any(|answer| answer.errors.is_some_and(|errors| !errors.is_empty()))
}

#[cfg(test)]
mod tests;
