//! The bytes of large bodies. The origin and its clients both work them out, so that neither has to hold a body.

use std::sync::LazyLock;

/// This is a prime, so a block that is delivered at the wrong offset does not match.
const PERIOD: usize = 1_000_003;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    noise
});

/// A position in the body of one target. Each target starts at its own place in the same repeating noise.
pub struct Pattern {
    position: usize,
}

impl Pattern {
    pub fn at(target: &str, offset: usize) -> Pattern {
        Pattern { position: (crc32fast::hash(target.as_bytes()) as usize + offset) % PERIOD }
    }

    /// Returns the next bytes, at most `most` of them, and moves past them.
    pub fn take(&mut self, most: usize) -> &'static [u8] {
        let piece = self.position..PERIOD.min(self.position + most);
        self.position = piece.end % PERIOD;
        &NOISE[piece]
    }

    /// Returns whether `data` is what comes next, and moves past it if so.
    pub fn matches(&mut self, mut data: &[u8]) -> bool {
        while !data.is_empty() {
            let Some(rest) = data.strip_prefix(self.take(data.len())) else { return false };
            data = rest;
        }
        true
    }
}
