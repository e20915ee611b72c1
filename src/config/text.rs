//! Reads a YAML scalar as text, replaces the variables in it, and parses the result.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use super::variables::expand;

pub trait FromText: Sized {
    /// The error names the cause, and quotes the text only if it cannot be a secret.
    fn from_text(text: &str) -> Result<Self, String>;

    /// The values that an editor accepts and offers. By default these include numbers and booleans, because YAML can
    /// read them as text.
    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// A `T` parsed from a YAML scalar.
#[derive(Clone, Debug, Default)]
pub struct Text<T>(pub T);

struct TextVisitor<T>(PhantomData<T>);

impl<T: FromText> Visitor<'_> for TextVisitor<T> {
    type Value = Text<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
        expand(text).and_then(|text| T::from_text(&text)).map(Text).map_err(E::custom)
    }
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TextVisitor(PhantomData))
    }
}

impl<T: FromText> JsonSchema for Text<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

/// A setting with a short form that is one value and a long form that is a mapping.
/// An untagged enum would lose the line and the cause of an error inside either.
#[derive(Clone, Debug, JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "", bound = "S: FromText, L: JsonSchema")]
pub enum ShortOrLong<S, L> {
    Short(Text<S>),
    Long(L),
}

impl<'de, S: FromText, L: Deserialize<'de>> Deserialize<'de> for ShortOrLong<S, L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<S, L>(PhantomData<(S, L)>);
        impl<'de, S: FromText, L: Deserialize<'de>> Visitor<'de> for Either<S, L> {
            type Value = ShortOrLong<S, L>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text or a mapping")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                TextVisitor(PhantomData).visit_str(text).map(ShortOrLong::Short)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                L::deserialize(de::value::MapAccessDeserializer::new(map)).map(ShortOrLong::Long)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}
