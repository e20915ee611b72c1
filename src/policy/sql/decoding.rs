//! Finds the text parameters that a query decodes from hexadecimal, to compare them with a column of bytes.
//!
//! Bytes have no spelling of their own. The one that stands for them is in lower case, as in an answer's JSON.

use super::Param;
use super::lexemes::Lexemes;
use crate::policy::ParamKind;

#[derive(Debug)]
enum Encoding {
    Hex,
    Uuid,
}

#[derive(Debug)]
pub struct Decoding {
    param: usize,
    encoding: Encoding,
}

impl Decoding {
    pub fn find(lexemes: &Lexemes, params: &[Param]) -> Vec<Decoding> {
        let decoding = |at: usize| {
            let param = lexemes.slot(at).map(|slot| slot.param).filter(|param| params[*param].is_text())?;
            let before = [4, 3, 2, 1].map(|back| lexemes.word(at.wrapping_sub(back)));
            let encoding = match before {
                [.., "uuid_to_bin", "("] | ["unhex", "(", "replace", "("] => Encoding::Uuid,
                [.., "unhex", "("] => Encoding::Hex,
                [.., "decode", "("] if lexemes.word(at + 2) == "'hex'" => Encoding::Hex,
                _ => return None,
            };
            Some(Decoding { param, encoding })
        };
        lexemes.all().filter_map(decoding).collect()
    }

    pub fn is_canonical(&self, bindings: &[Vec<String>]) -> bool {
        bindings[self.param].iter().all(|value| match self.encoding {
            Encoding::Hex => {
                value.len() % 2 == 0 && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            }
            Encoding::Uuid => ParamKind::Uuid.canonical(value.into()).is_some_and(|canonical| canonical == **value),
        })
    }
}
