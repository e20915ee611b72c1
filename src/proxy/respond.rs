//! Turns an entry into the response that one request asks for.

use std::ops::Range;

use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};

use crate::body::Body;
use crate::policy::range::{self, Wanted};
use crate::policy::{Entry, Read, conditional};

#[derive(Debug, PartialEq)]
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
        let length = entry.body.len();
        if self != Shape::Unsatisfiable {
            entry.append_headers(&mut headers);
        }
        let mut add = |name, value: Option<HeaderValue>| value.map(|value| headers.try_insert(name, value));
        add(header::AGE, age.map(HeaderValue::from));
        match &self {
            Shape::Whole => {}
            Shape::Head => {
                drop(add(header::CONTENT_LENGTH, (entry.status() != StatusCode::NO_CONTENT).then(|| length.into())))
            }
            Shape::Unmodified => conditional::remove_content_fields(&mut headers),
            Shape::Part(part) => {
                add(header::CONTENT_RANGE, format!("bytes {}-{}/{length}", part.start, part.end - 1).try_into().ok());
                // RFC 9530 §2: these describe the bytes of one message.
                headers.remove("content-digest");
                headers.remove("content-md5");
            }
            Shape::Unsatisfiable => drop(add(header::CONTENT_RANGE, format!("bytes */{length}").try_into().ok())),
        }
        self.with_headers(entry, headers)
    }

    /// Adds the status and the body to headers that [`Shape::respond`] has made.
    pub fn with_headers(self, entry: &Entry, headers: HeaderMap) -> Response<Body> {
        let (status, body) = match self {
            Shape::Whole => (entry.status(), entry.body.clone().into()),
            Shape::Head => (entry.status(), Body::default()),
            Shape::Unmodified => (StatusCode::NOT_MODIFIED, Body::default()),
            Shape::Part(part) => (StatusCode::PARTIAL_CONTENT, entry.body.slice(part).into()),
            Shape::Unsatisfiable => (StatusCode::RANGE_NOT_SATISFIABLE, Body::default()),
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}
