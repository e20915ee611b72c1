//! Gets a target past hyper when it holds [bytes that hyper refuses](super::target).
//!
//! Those bytes are overwritten before hyper reads them, and the real target goes to the service through a [`Handoff`].
//! No length changes, so hyper's limits and the framing of requests apply to what the client sent.
//!
//! What looks like a request line may be the first bytes of a tunnel or of HTTP/2, which must not change. That is
//! known only when every request before it has been answered, so the line is held back until then.

#[cfg(test)]
mod tests;

use super::framing::{Framing, LinePiece};
use super::handoff::Handoff;
use super::target::{has_refused_bytes, is_suspect};

/// Valid in every part of a target.
const MASK: u8 = b'a';

#[derive(Default)]
pub struct Masking {
    framing: Framing,
    /// A request line that is being masked, and whose end has not arrived.
    line: Option<MaskedLine>,
}

impl Masking {
    pub fn framing(&self) -> &Framing {
        &self.framing
    }

    /// Takes the connection's next bytes, and returns how many of them hyper may read.
    /// The rest are unchanged, and must be given again after the next answer.
    pub fn pass(&mut self, bytes: &mut [u8], handoff: &Handoff) -> usize {
        let mut passed = 0;
        loop {
            if self.line.is_none() {
                passed += self.framing.scan_until(&bytes[passed..], needs_masking);
            }
            if passed == bytes.len() || self.framing.heads() > handoff.answered() {
                return passed;
            }
            let end = memchr::memchr(b'\n', &bytes[passed..]).map_or(bytes.len(), |at| passed + at + 1);
            self.mask(&mut bytes[passed..end], handoff);
            passed = end;
        }
    }

    /// `piece` is the next part of a request line, with its LF if it is the last.
    #[cold]
    fn mask(&mut self, piece: &mut [u8], handoff: &Handoff) {
        let mut line = self.line.take().unwrap_or_else(|| MaskedLine::after(self.framing.partial_line()));
        let is_too_long = self.framing.scan(piece).is_some();
        piece.iter_mut().for_each(|byte| *byte = line.push(*byte));
        if piece.ends_with(b"\n") {
            handoff.put_target(line.target);
        } else if !is_too_long {
            self.line = Some(line);
        }
    }
}

/// A piece of a line may end inside a UTF-8 character, so it cannot be judged. It is masked to be safe, and the
/// service then finds that the real target needs no escape.
fn needs_masking(piece: LinePiece<'_>) -> bool {
    // Unlike `any`, this has no branch for each byte.
    let has_suspect = piece.bytes.iter().fold(false, |found, &byte| found | is_suspect(byte));
    has_suspect && (!piece.is_whole || piece.bytes.split(|&byte| byte == b' ').nth(1).is_some_and(has_refused_bytes))
}

#[derive(Clone, Copy)]
enum RequestLinePart {
    Method,
    Target,
    Version,
}

struct MaskedLine {
    /// The part that the next byte belongs to.
    part: RequestLinePart,
    /// As the client wrote it.
    target: Vec<u8>,
}

impl MaskedLine {
    /// `start` is what hyper has already read of the line, which needed no mask.
    fn after(start: &[u8]) -> MaskedLine {
        let mut line = MaskedLine { part: RequestLinePart::Method, target: Vec::new() };
        for &byte in start {
            line.push(byte);
        }
        line
    }

    /// Returns the byte that hyper reads in place of this one.
    fn push(&mut self, byte: u8) -> u8 {
        match (self.part, byte) {
            (RequestLinePart::Method, b' ') => self.part = RequestLinePart::Target,
            (RequestLinePart::Target, b' ') => self.part = RequestLinePart::Version,
            (RequestLinePart::Target, _) => {
                self.target.push(byte);
                return if is_suspect(byte) { MASK } else { byte };
            }
            (RequestLinePart::Method | RequestLinePart::Version, _) => {}
        }
        byte
    }
}
