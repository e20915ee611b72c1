//! Turns an entry into the response that one request asks for.

use std::fmt::Display;
use std::ops::Range;

use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};

use crate::body::Body;
use crate::policy::range::{self, Wanted};
use crate::policy::{Entry, EntryBody, Read, conditional};

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Whole,
    Head,
    Unmodified,
    Part(Range<usize>),
    Unsatisfiable,
}

impl Shape {
    /// RFC 9110 §13.2.2: conditions come before ranges, and both apply only to a 200.
    pub fn of(entry: &Entry, read: &Read) -> Shape {
        let request = &read.request;
        let selectable = entry.meta.status == 200 && request.method != Method::POST;
        if selectable
            && read.flags.conditional
            && conditional::is_unmodified(&request.headers, |name| entry.field(name))
        {
            return Shape::Unmodified;
        }
        if request.method == Method::HEAD {
            return Shape::Head;
        }
        match if selectable && read.flags.ranged { range::wanted(&request.headers, entry) } else { Wanted::Whole } {
            Wanted::Whole => Shape::Whole,
            Wanted::Part(part) => Shape::Part(part),
            Wanted::Unsatisfiable => Shape::Unsatisfiable,
        }
    }

    /// Adds to `headers`.
    pub fn respond(self, entry: &Entry, age: Option<u64>, mut headers: HeaderMap) -> Response<Body> {
        let length = entry.body.length();
        if self != Shape::Unsatisfiable {
            entry.append_headers(&mut headers);
        }
        let mut add = |name, value: Option<HeaderValue>| value.map(|value| headers.try_insert(name, value));
        add(header::AGE, age.map(HeaderValue::from));
        match &self {
            // hyper finds the length of a body that is in memory.
            Shape::Whole => drop(add(header::CONTENT_LENGTH, entry.body.manifest().and(length).map(HeaderValue::from))),
            Shape::Head if entry.status() == StatusCode::NO_CONTENT => {}
            Shape::Head => drop(add(header::CONTENT_LENGTH, length.map(HeaderValue::from))),
            Shape::Unmodified => conditional::remove_content_fields(&mut headers),
            Shape::Part(part) => {
                add(header::CONTENT_RANGE, content_range(format_args!("{}-{}", part.start, part.end - 1), length));
                add(header::CONTENT_LENGTH, Some(part.len().into()));
                // RFC 9530 §2: these describe the bytes of one message.
                headers.remove("content-digest");
                headers.remove("content-md5");
            }
            Shape::Unsatisfiable => drop(add(header::CONTENT_RANGE, content_range("*", length))),
        }
        self.with_headers(entry, headers)
    }

    /// Adds the status and the body to headers that [`Shape::respond`] has made. A segmented body is left to the caller.
    pub fn with_headers(self, entry: &Entry, headers: HeaderMap) -> Response<Body> {
        let status = match self {
            Shape::Whole | Shape::Head => entry.status(),
            Shape::Unmodified => StatusCode::NOT_MODIFIED,
            Shape::Part(_) => StatusCode::PARTIAL_CONTENT,
            Shape::Unsatisfiable => StatusCode::RANGE_NOT_SATISFIABLE,
        };
        let body = match (self, &entry.body) {
            (Shape::Whole, EntryBody::Whole(bytes)) => bytes.clone().into(),
            (Shape::Part(part), EntryBody::Whole(bytes)) => bytes.slice(part).into(),
            _ => Body::default(),
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

fn content_range(part: impl Display, length: Option<usize>) -> Option<HeaderValue> {
    format!("bytes {part}/{}", length?).try_into().ok()
}
