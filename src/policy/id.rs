//! The hash that names an entry, a job or a client.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use http::header::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};

/// 128 bits of BLAKE3 over a key's parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id([u8; 16]);

impl Id {
    pub fn of(parts: &[&[u8]]) -> Id {
        parts.iter().fold(&mut Parts::default(), |all, part| all.push(part)).id()
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// 64 evenly distributed bits of the id, for choosing a bucket.
    pub fn bits(&self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_le_bytes(self.0));
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for Id {
    type Err = std::num::ParseIntError;
    fn from_str(text: &str) -> Result<Id, Self::Err> {
        u128::from_str_radix(text, 16).map(|number| Id(number.to_be_bytes()))
    }
}

/// The input from which an [`Id`] is hashed. Each part is preceded by its length, so that two different lists of parts
/// never give the same bytes.
pub(super) struct Parts(Vec<u8>);

impl Default for Parts {
    fn default() -> Parts {
        Parts(Vec::with_capacity(256))
    }
}

impl Parts {
    pub fn push(&mut self, part: &[u8]) -> &mut Parts {
        self.0.extend_from_slice(&(part.len() as u32).to_le_bytes());
        self.0.extend_from_slice(part);
        self
    }

    /// Pushes each line of a field, and nothing for a field that is absent.
    pub fn push_field(&mut self, headers: &HeaderMap, name: &HeaderName) {
        for line in headers.get_all(name) {
            self.push(name.as_ref()).push(line.as_bytes());
        }
    }

    pub fn id(&self) -> Id {
        let mut id = [0; 16];
        id.copy_from_slice(&blake3::hash(&self.0).as_bytes()[..16]);
        Id(id)
    }
}
