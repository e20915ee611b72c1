//! Refuses a small file that would cost the YAML parser minutes or gigabytes, through deep nesting or aliases.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

/// The parser's time grows with the square of the depth. Brackets inside strings are counted too, so the limit is far
/// above what a real config needs.
const DEEPEST: usize = 1000;
const LARGEST_EXPANDED: usize = 32 << 20;
/// The bytes that each value is assumed to need in addition to its text.
const OVERHEAD: usize = 16;

pub fn check(text: &str) -> Result<(), String> {
    let mut depth = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' if depth == DEEPEST => return Err(format!("brackets are nested at most {DEEPEST} deep")),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    let size = Cell::new(0);
    if text.contains('&') {
        // Other errors are ignored here. The real parse finds them again, and explains them better.
        let _ = SizeCounter(&size).deserialize(serde_yaml::Deserializer::from_str(text));
    }
    if size.get() > LARGEST_EXPANDED {
        return Err(format!("with its aliases written out, a config has at most {} MiB", LARGEST_EXPANDED >> 20));
    }
    Ok(())
}

/// Adds up the size of a document's values, with its aliases expanded, without storing them.
#[derive(Clone, Copy)]
struct SizeCounter<'a>(&'a Cell<usize>);

impl SizeCounter<'_> {
    fn add<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get() + bytes);
        if self.0.get() > LARGEST_EXPANDED { Err(E::custom("too large")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for SizeCounter<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.add(OVERHEAD)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! ignore_scalars {
    ($($visit:ident($($value:ty)?)),+) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<(), E> {
            Ok(())
        })+
    };
}

impl<'de> Visitor<'de> for SizeCounter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    ignore_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }
}
