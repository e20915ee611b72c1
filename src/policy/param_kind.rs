//! The types that a route can declare for a parameter, and the canonical spelling of their values.

use std::borrow::Cow;

#[derive(Clone, Debug, strum::IntoStaticStr)]
pub enum ParamKind {
    Int,
    Decimal,
    Bool,
    Uuid,
    Text,
    /// Anchored at both ends.
    Pattern(regex_lite::Regex),
}

/// A decimal without leading and trailing zeros. Each side of the point may have at most 100 digits.
fn decimal(text: &str) -> Option<String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let valid = |part: &str| (1..=100).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    if !valid(whole) || !valid(fraction) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let sign = if text.starts_with('-') && whole.len() + fraction.len() > 0 { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{whole:0>1}{point}{fraction}"))
}

impl ParamKind {
    /// The one spelling of a valid value, so that `/products/007` is tagged as product 7.
    pub fn canonical<'a>(&self, value: Cow<'a, str>) -> Option<Cow<'a, str>> {
        match self {
            ParamKind::Int => {
                let number: i64 = value.parse().ok().filter(|_| !value.starts_with('+'))?;
                Some(if value.starts_with(['0', '-']) { number.to_string().into() } else { value })
            }
            ParamKind::Decimal => decimal(&value).map(Cow::from),
            ParamKind::Bool => match &*value {
                "true" | "1" => Some("true".into()),
                "false" | "0" => Some("false".into()),
                _ => None,
            },
            ParamKind::Uuid => uuid::Uuid::try_parse(&value).ok().map(|uuid| uuid.to_string().into()),
            ParamKind::Text => Some(value),
            ParamKind::Pattern(pattern) => pattern.is_match(&value).then_some(value),
        }
    }
}
