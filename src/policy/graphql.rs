//! Tells a GraphQL query from a mutation, and an answer from a failure. Both arrive as a POST and a 200.

use std::borrow::Cow;
use std::fmt;

use apollo_parser::Parser;
use apollo_parser::cst::Definition;
use http::header::{self, HeaderMap};
use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::{Request, coding, fields};

const DEEPEST: usize = 100;
/// For the whole request, however many documents it has.
const MOST_TOKENS: usize = 50_000;
/// Starting the parser is counted as this many tokens.
const TOKENS_FOR_A_PARSER: usize = 10;
const LARGEST_UNPACKED: usize = 256 * 1024;

/// What a request would run. The variants are ordered from the safest to cache to the least safe.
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

/// The work that may still be spent on one request, counted in tokens.
struct ParseBudget(usize);

impl ParseBudget {
    /// Returns whether any budget is left afterwards.
    fn spend(&mut self, tokens: usize) -> bool {
        self.0 = self.0.saturating_sub(tokens);
        self.0 > 0
    }
}

/// A GraphQL document, reduced to what decides whether it writes.
enum ParsedDocument {
    /// The kind and the name of each operation.
    Operations(Vec<(Operation, Option<String>)>),
    /// It has a syntax error or is past a limit, so the choice of an operation makes no difference.
    Unreadable(Operation),
}

impl ParsedDocument {
    /// `None` for text that is not meant as GraphQL.
    fn parse(text: &str, budget: &mut ParseBudget) -> Option<ParsedDocument> {
        // Every operation has a selection in braces.
        if !text.contains('{') {
            return None;
        }
        let unclassified = Some(ParsedDocument::Unreadable(Operation::Unclassified));
        if !budget.spend(TOKENS_FOR_A_PARSER) {
            return unclassified;
        }
        let tree = Parser::new(text).recursion_limit(DEEPEST).token_limit(budget.0).parse();
        let is_broken = tree.errors().next().is_some();
        if !budget.spend(tree.token_limit().high) || (is_broken && may_write(text.as_bytes())) {
            return unclassified;
        }
        if is_broken {
            let start = text.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
            let seems_meant = ["{", "#", "query", "fragment"].iter().any(|word| start.starts_with(word));
            return seems_meant.then_some(ParsedDocument::Unreadable(Operation::Invalid));
        }
        let operations = tree.document().definitions().filter_map(|definition| {
            let Definition::OperationDefinition(operation) = definition else { return None };
            let reads = operation.operation_type().is_none_or(|kind| kind.query_token().is_some());
            let name = operation.name().map(|name| name.text().to_string());
            Some((if reads { Operation::Query } else { Operation::Mutation }, name))
        });
        Some(ParsedDocument::Operations(operations.collect()))
    }

    /// What a server would run, given these values of `operationName`.
    fn operation(&self, names: [&[String]; 2], budget: &mut ParseBudget) -> Operation {
        let operations = match self {
            ParsedDocument::Operations(operations) => operations,
            ParsedDocument::Unreadable(operation) => return *operation,
        };
        if !budget.spend(operations.len()) {
            return Operation::Unclassified;
        }
        // If there are two names, a server may take either, and may run any operation if it does not find that one.
        let named = match names {
            [[wanted], []] | [[], [wanted]] => {
                operations.iter().filter(|(_, name)| name.as_ref() == Some(wanted)).map(|(kind, _)| *kind).max()
            }
            _ => None,
        };
        match (named, &operations[..]) {
            (Some(kind), _) | (None, &[(kind, _)]) => kind,
            _ if operations.iter().any(|(kind, _)| *kind == Operation::Mutation) => Operation::Unclassified,
            _ => Operation::Invalid,
        }
    }
}

/// Fields that only GraphQL clients send, to name a persisted document.
const PERSISTED_FIELDS: [&str; 7] =
    ["documentid", "doc_id", "queryid", "operationid", "sha256hash", "queryhash", "query_hash"];
/// Other APIs use these names too, so they name a persisted document only beside `variables`.
const ID_FIELDS: [&str; 7] = ["id", "hash", "query_id", "document_id", "operation_id", "docid", "query"];

/// The GraphQL fields of one request, or of one member of a batch. A field that is given twice keeps both values,
/// because servers differ in which one they take.
#[derive(Default)]
struct Call {
    documents: Vec<ParsedDocument>,
    operation_names: Vec<String>,
    /// It has a field that only GraphQL clients send.
    has_graphql_fields: bool,
    has_id: bool,
    has_variables: bool,
}

impl Call {
    fn of_fields(
        fields: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
        budget: &mut ParseBudget,
    ) -> Call {
        let mut call = Call::default();
        fields.into_iter().for_each(|(name, value)| call.add(name.as_ref(), value.into(), budget));
        call
    }

    /// Some servers read field names without regard to case.
    fn add(&mut self, name: &str, value: Value, budget: &mut ParseBudget) {
        let name = name.to_lowercase();
        self.has_graphql_fields |= PERSISTED_FIELDS.contains(&&*name);
        self.has_id |= ID_FIELDS.contains(&&*name);
        match (&*name, value) {
            ("query", Value::String(text)) => self.documents.extend(ParsedDocument::parse(&text, budget)),
            ("operationname", Value::String(name)) if !name.is_empty() => self.operation_names.push(name),
            ("extensions", value) => self.has_graphql_fields |= value.to_string().contains("persistedQuery"),
            // The form of an upload has the whole request as JSON in this field.
            ("operations", Value::String(json)) if may_hide_write(json.as_bytes()) => {
                self.documents.push(ParsedDocument::Unreadable(Operation::Unclassified))
            }
            ("variables", _) => self.has_variables = true,
            _ => {}
        }
    }

    /// What it would run together with `shared`, the fields that apply to every member of a batch.
    /// `None` if it is no GraphQL at all, such as a search for `{"query": "red shoes"}`.
    fn operation(&self, shared: &Call, budget: &mut ParseBudget) -> Option<Operation> {
        let count = self.documents.len() + shared.documents.len();
        if count > 0 && !budget.spend(count) {
            return Some(Operation::Unclassified);
        }
        let names = [&self.operation_names[..], &shared.operation_names[..]];
        let documents = self.documents.iter().chain(&shared.documents);
        let either = |has: fn(&Call) -> bool| has(self) || has(shared);
        let is_persisted = either(|call| call.has_graphql_fields || !call.operation_names.is_empty())
            || (either(|call| call.has_id) && either(|call| call.has_variables));
        let operation = documents.map(|document| document.operation(names, budget)).max();
        operation.or(is_persisted.then_some(Operation::Unclassified))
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

/// The text as a lenient JSON parser may read it: without the zero bytes of UTF-16, and with `\u00XX` decoded.
pub(super) fn unescaped(body: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(body.len());
    for &byte in body.iter().filter(|&&byte| byte != 0) {
        text.push(byte);
        if let [.., b'\\', b'u', b'0', b'0', high, low] = text[..]
            && let Some((high, low)) = char::from(high).to_digit(16).zip(char::from(low).to_digit(16))
        {
            text.truncate(text.len() - "\\u0000".len());
            text.push((high * 16 + low) as u8);
        }
    }
    text
}

/// Whether a body that cannot be read as JSON may have a write or a persisted document in it.
fn may_hide_write(body: &[u8]) -> bool {
    let text = unescaped(body);
    let signs = ["persistedQuery", "\"documentId\"", "\"doc_id\"", "\"variables\""];
    may_write(&text) || signs.iter().any(|sign| memmem::find(&text, sign.as_bytes()).is_some())
}

/// Whether the URL has a parameter with one of these lower-case names, in any case and with any escapes.
/// It allocates nothing, because every hit calls it.
fn has_parameter(request: &Request, wanted: &[&str]) -> bool {
    let Some(query) = request.uri.query() else { return false };
    query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(name, _)| name)).any(|name| {
        wanted.iter().any(|wanted| percent_decode_str(name).map(|byte| byte.to_ascii_lowercase()).eq(wanted.bytes()))
    })
}

/// Whether a read is a POST, or its URL is that of a GraphQL endpoint, has a document, or names a persisted one.
pub fn may_be_query(request: &Request) -> bool {
    request.method == http::Method::POST
        || is_endpoint(request)
        || has_parameter(request, &["query", "operationname", "variables", "extensions", "query_id"])
        || has_parameter(request, &PERSISTED_FIELDS)
        || request.target().contains("persistedQuery")
}

/// The write in the query of a GET, if there is one. Servers should refuse that, and not all do.
/// Other languages use `?query=` too, and a persisted document can only be a query here.
pub fn in_url(request: &Request) -> Option<Operation> {
    if !has_parameter(request, &["query"]) {
        return None;
    }
    request.parameters().find(|(name, value)| name.eq_ignore_ascii_case("query") && may_write(value.as_bytes()))?;
    let budget = &mut ParseBudget(MOST_TOKENS);
    let operation = Call::of_fields(request.parameters(), budget).operation(&Call::default(), budget);
    operation.filter(|operation| *operation > Operation::Invalid)
}

/// What a POST would run; `None` if it is no GraphQL request.
pub fn in_post(request: &Request, body: &[u8]) -> Option<Operation> {
    let Some(body) = unpacked(request, body) else { return Some(Operation::Unclassified) };
    let budget = &mut ParseBudget(MOST_TOKENS);
    let shared = Call::of_fields(request.parameters().chain(request.form(&body)), budget);
    // Servers name persisted documents in many ways, so at an endpoint whatever is not recognised may be a write.
    let unrecognised = is_endpoint(request).then_some(Operation::Unclassified);
    if let Some(batch) = one_or_batch::<Fields>(&body).filter(|batch| !batch.is_empty()) {
        let member = |Fields(fields)| Call::of_fields(fields, budget).operation(&shared, budget).or(unrecognised);
        return batch.into_iter().filter_map(member).max();
    }
    let mut call = Call::default();
    let is_form = request.form(&body).next().is_some() && !matches!(body.trim_ascii_start(), [b'{' | b'[', ..]);
    if fields::has_type(&request.headers, "application/graphql") {
        call.documents.extend(ParsedDocument::parse(&String::from_utf8_lossy(&body), budget));
    } else if !is_form && !body.is_empty() && (unrecognised.is_some() || may_hide_write(&body)) {
        // An upload in several parts, or JSON that is broken, too deep or in UTF-16.
        call.documents.push(ParsedDocument::Unreadable(Operation::Unclassified));
    }
    call.operation(&shared, budget).or(unrecognised)
}

/// Whether the path or the type says GraphQL.
pub fn is_endpoint(request: &Request) -> bool {
    let path = request.uri.path();
    let names_it = || {
        let path = percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase();
        path.contains("graphql") || path.contains("gql")
    };
    // Most paths have no `q`, and need not be decoded.
    (memchr::memchr3(b'q', b'Q', b'%', path.as_bytes()).is_some() && names_it())
        || fields::has_type(&request.headers, "application/graphql")
}

/// The body of a request without its content coding; `None` if it cannot be unpacked within the limit.
pub(super) fn unpacked<'a>(request: &Request, body: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    decoded(&request.headers, body, LARGEST_UNPACKED)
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
