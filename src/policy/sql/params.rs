//! A declared parameter, and how its values are read from a query string.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::policy::ParamKind;

/// The values of one parameter, in their canonical spelling. An empty list stands for NULL.
pub type Values<'a> = SmallVec<[Cow<'a, str>; 1]>;

/// How many values a parameter takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Cardinality {
    #[default]
    Single,
    List,
    /// A list in which order and repeats mean nothing.
    Set,
}

#[derive(Clone, Debug)]
pub struct Param {
    pub name: String,
    pub in_path: bool,
    pub kind: ParamKind,
    pub cardinality: Cardinality,
    pub optional: bool,
    /// In its canonical spelling.
    pub default: Option<String>,
    /// Bounds of an int, or of a text's length in characters.
    pub min: Option<i64>,
    pub max: Option<i64>,
}

/// An invalid parameter. The message is sent to the client, so it never repeats the value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the query parameter `{name}` {cause}")]
pub struct BadValue {
    pub name: String,
    pub cause: String,
}

/// As an HTML form encodes it. `None` if it is not UTF-8.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    if text.contains('+') {
        return Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into_owned().into());
    }
    percent_decode_str(text).decode_utf8().ok()
}

impl Param {
    pub const LONGEST_LIST: usize = 100;

    pub fn required(name: &str, in_path: bool, kind: ParamKind) -> Param {
        let name = name.into();
        Param {
            name,
            in_path,
            kind,
            cardinality: Cardinality::Single,
            optional: false,
            default: None,
            min: None,
            max: None,
        }
    }

    pub fn is_list(&self) -> bool {
        self.cardinality != Cardinality::Single
    }

    /// Whether its values reach the database as the client spelt them.
    pub fn is_text(&self) -> bool {
        matches!(self.kind, ParamKind::Text | ParamKind::Pattern(_))
    }

    /// The one spelling of a valid value.
    pub fn canonical<'a>(&self, value: Cow<'a, str>) -> Option<Cow<'a, str>> {
        // PostgreSQL's text cannot hold a NUL.
        let value = self.kind.canonical(value).filter(|value| !value.contains('\0'))?;
        if self.min.is_none() && self.max.is_none() {
            return Some(value);
        }
        let size = if matches!(self.kind, ParamKind::Int) { value.parse().ok()? } else { value.chars().count() as i64 };
        (self.min.unwrap_or(i64::MIN)..=self.max.unwrap_or(i64::MAX)).contains(&size).then_some(value)
    }

    /// What a valid value is, to follow "must be".
    pub fn expectation(&self) -> String {
        let (kind, unit) = match self.kind {
            ParamKind::Int => ("a whole number", ""),
            ParamKind::Decimal => ("a number such as 12.5", ""),
            ParamKind::Bool => ("true or false", ""),
            ParamKind::Uuid => ("a UUID", ""),
            ParamKind::Text => ("UTF-8 text without a NUL", " characters"),
            ParamKind::Pattern(_) => ("text that fits the route's pattern", " characters"),
        };
        match (self.min, self.max) {
            (Some(min), Some(max)) => format!("{kind}, from {min} to {max}{unit}"),
            (Some(min), None) => format!("{kind}, at least {min}{unit}"),
            (None, Some(max)) => format!("{kind}, at most {max}{unit}"),
            (None, None) => kind.into(),
        }
    }

    pub(super) fn is_default(&self, values: &Values) -> bool {
        matches!((&self.default, &values[..]), (Some(default), [value]) if default == value)
    }

    pub(super) fn read<'a>(&'a self, query: &'a str) -> Result<Values<'a>, BadValue> {
        let bad = |cause: String| BadValue { name: self.name.clone(), cause };
        let mut values = Values::new();
        for (name, value) in query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, ""))) {
            if name != self.name && !(name.contains('%') && decode(name).is_some_and(|name| name == self.name)) {
                continue;
            }
            match values.len() {
                1.. if !self.is_list() => return Err(bad("must be given only once".into())),
                Param::LONGEST_LIST.. => return Err(bad(format!("has at most {} values", Param::LONGEST_LIST))),
                _ => {}
            }
            let value = decode(value).and_then(|value| self.canonical(value));
            values.push(value.ok_or_else(|| bad(format!("must be {}", self.expectation())))?);
        }
        if self.cardinality == Cardinality::Set {
            values.sort_unstable();
            values.dedup();
        }
        if values.is_empty() {
            values.extend(self.default.as_deref().map(Cow::from));
        }
        if values.is_empty() && !self.optional { Err(bad("is required".into())) } else { Ok(values) }
    }
}
