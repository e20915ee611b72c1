//! Errors that name the file, the line, the key and the cause.

use std::fmt::{self, Display};
use std::path::Path;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn in_file(path: &Path, cause: impl Display) -> ConfigError {
        ConfigError(format!("{}: {cause}", path.display()))
    }

    pub(super) fn in_flag(flag: &str, cause: impl Display) -> ConfigError {
        let variable = flag.to_uppercase().replace('-', "_");
        ConfigError(format!("--{flag} (or HERDGATE_{variable}): {cause}"))
    }

    pub(super) fn from_yaml(path: Option<&Path>, text: &str, error: &serde_yaml::Error) -> ConfigError {
        // This is how the parser asks for one of a fixed set of words.
        let mut cause = error.to_string().replace("a YAML tag starting with '!'", "a single word");
        if let Some(at) = error.location() {
            cause = cause.replacen(&format!(" at line {} column {}", at.line(), at.column()), "", 1);
        }
        // serde quotes a string of the wrong type, which may be a URL with a password in it.
        if let Some((before, value)) = cause.split_once("invalid type: string \"")
            && let Some((_, expected)) = value.rsplit_once("\", expected")
        {
            cause = format!("{before}invalid type: text, expected{expected}");
        }
        // With no space after its colon, a value is part of the key, and would be quoted with it.
        if let Some((before, rest)) = cause.split_once("unknown field `")
            && let Some((key, _)) = rest.split_once("`, expected").and_then(|(field, _)| field.split_once(':'))
        {
            cause = format!("{before}`{key}:` needs a space after the colon");
        }
        let line = error.location().map(|at| at.line());
        // The parser may report a mistake on the next line that has content, so the line before is checked too.
        let lines = text.lines().take(line.unwrap_or(0)).enumerate().collect::<Vec<_>>();
        let nearby = lines.iter().rev().filter(|(_, line)| !matches!(line.trim().chars().next(), None | Some('#')));
        match nearby.take(2).find_map(|(index, line)| Some((index + 1, typing_mistake(line)?))) {
            Some((line, mistake)) => ConfigError::at(path, Some(line), format_args!("{mistake} ({cause})")),
            None => ConfigError::at(path, line, cause),
        }
    }

    pub(super) fn at(path: Option<&Path>, line: Option<usize>, cause: impl Display) -> ConfigError {
        match (path, line) {
            (Some(path), Some(line)) => ConfigError(format!("{}:{line}: {cause}", path.display())),
            (Some(path), None) => ConfigError::in_file(path, cause),
            (None, _) => ConfigError(cause.to_string()),
        }
    }
}

/// Finds a mistake that editors and pasting often cause, and that the parser's own message does not explain.
fn typing_mistake(line: &str) -> Option<&'static str> {
    let code = line.split(['#', '"', '\'']).next().unwrap_or_default();
    if code.trim_start().starts_with("```") {
        Some("this line is a Markdown fence: remove it")
    } else if code.trim_start_matches(' ').starts_with('\t') {
        Some("this line is indented with a tab: use spaces")
    } else {
        code.contains('\u{a0}').then_some("this line has a non-breaking space (U+00A0): use a plain space")
    }
}

#[derive(Clone, Debug)]
enum KeyStep {
    Key(String),
    Index(usize),
}

/// A place in the file, such as `routes[2].ttl`.
#[derive(Clone, Debug)]
pub struct At(Vec<KeyStep>);

/// A value that parsed, but breaks a rule.
#[derive(Debug)]
pub struct Invalid {
    at: At,
    cause: String,
}

impl At {
    pub fn key(key: &str) -> At {
        At(Vec::new()).then(key)
    }

    pub fn then(&self, key: &str) -> At {
        At([&self.0[..], &[KeyStep::Key(key.into())]].concat())
    }

    pub fn index(&self, index: usize) -> At {
        At([&self.0[..], &[KeyStep::Index(index)]].concat())
    }

    pub fn invalid(self, cause: impl Display) -> Invalid {
        Invalid { at: self, cause: cause.to_string() }
    }

    pub fn require(self, holds: bool, cause: impl Display) -> Result<(), Invalid> {
        if holds { Ok(()) } else { Err(self.invalid(cause)) }
    }
}

impl Display for At {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            KeyStep::Key(key) if depth == 0 => write!(f, "{key}"),
            KeyStep::Key(key) => write!(f, ".{key}"),
            KeyStep::Index(index) => write!(f, "[{index}]"),
        })
    }
}

impl Invalid {
    /// Finds the line of the key, or of the nearest key above it that the file has.
    pub fn locate(self, path: Option<&Path>, text: &str) -> ConfigError {
        let steps = &self.at.0;
        let find =
            |depth| KeySeeker(&steps[..depth]).deserialize(serde_yaml::Deserializer::from_str(text)).err()?.location();
        let line = (1..=steps.len()).rev().find_map(find).map(|at| at.line());
        ConfigError::at(path, line, format_args!("{}: {}", self.at, self.cause))
    }
}

/// Finds the position of a value. The parser gives positions only in errors, so this walks to the value and fails there
/// on purpose.
struct KeySeeker<'a>(&'a [KeyStep]);

impl<'de> DeserializeSeed<'de> for KeySeeker<'_> {
    type Value = ();
    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeySeeker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let [KeyStep::Key(wanted), rest @ ..] = self.0 else {
            return Err(de::Error::custom("here"));
        };
        while let Some(key) = map.next_key::<String>()? {
            if key == *wanted {
                map.next_value_seed(KeySeeker(rest))?
            } else {
                map.next_value::<IgnoredAny>().map(drop)?
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let [KeyStep::Index(wanted), rest @ ..] = self.0 else {
            return Err(de::Error::custom("here"));
        };
        for _ in 0..*wanted {
            list.next_element::<IgnoredAny>()?;
        }
        list.next_element_seed(KeySeeker(rest))?;
        IgnoredAny.visit_seq(list).map(drop)
    }
}
