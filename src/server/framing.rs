//! Follows the requests in an HTTP/1 connection's bytes, to find one whose length is ambiguous (RFC 9112 §6.3).
//!
//! hyper picks one reading of such a request and hides the fields that gave the other, which a proxy in front may
//! have picked. This need only agree with hyper on what hyper accepts, since anything else ends the connection.

#[cfg(test)]
mod tests;

use crate::policy::fields;

pub const LARGEST_HEAD: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq)]
enum Length {
    Bytes(u64),
    Chunked,
}

/// What the next line is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Request,
    Field(Option<Length>),
    ChunkSize,
    Trailer,
    /// Nothing more can be trusted.
    Lost,
}

/// As much of a request line as one read holds, without its LF.
pub struct LinePiece<'a> {
    pub bytes: &'a [u8],
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Framing {
    next: Next,
    /// Bytes of a body that come before the next line.
    skip: u64,
    /// The start of a line that two reads share. It holds no memory otherwise.
    partial: Vec<u8>,
    heads: u64,
}

impl Framing {
    /// Takes the connection's next bytes. Returns [`Framing::sound_requests`].
    pub fn scan(&mut self, bytes: &[u8]) -> Option<u64> {
        self.scan_until(bytes, |_| false);
        self.sound_requests()
    }

    /// Takes the bytes that come before the first piece of a request line that `stop` picks, and returns their number.
    pub fn scan_until(&mut self, all: &[u8], stop: impl Fn(LinePiece<'_>) -> bool) -> usize {
        let mut bytes = all;
        while self.next != Next::Lost {
            let skipped = self.skip.min(bytes.len() as u64);
            (self.skip, bytes) = (self.skip - skipped, &bytes[skipped as usize..]);
            if bytes.is_empty() {
                break;
            }
            let end = memchr::memchr(b'\n', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            if self.next == Next::Request
                && stop(LinePiece { bytes: piece, is_whole: end.is_some() && self.partial.is_empty() })
            {
                return all.len() - bytes.len();
            }
            let Some(end) = end else {
                if self.partial.len() + piece.len() > LARGEST_HEAD {
                    (self.next, self.partial) = (Next::Lost, Vec::new());
                } else {
                    self.partial.extend_from_slice(piece);
                }
                break;
            };
            self.next = if self.partial.is_empty() {
                self.after(piece)
            } else {
                let line = [&std::mem::take(&mut self.partial), piece].concat();
                self.after(&line)
            };
            bytes = &bytes[end + 1..];
        }
        all.len()
    }

    /// How many requests were sound, once what follows them is not.
    pub fn sound_requests(&self) -> Option<u64> {
        (self.next == Next::Lost).then_some(self.heads)
    }

    /// How many requests have arrived up to the end of their head.
    pub fn heads(&self) -> u64 {
        self.heads
    }

    /// What has arrived of a line that has not ended.
    pub fn partial_line(&self) -> &[u8] {
        &self.partial
    }

    pub fn is_between_requests(&self) -> bool {
        self.next == Next::Request && self.skip == 0 && self.partial.is_empty()
    }

    /// `line` is without its LF.
    fn after(&mut self, line: &[u8]) -> Next {
        let blank = matches!(line, b"" | b"\r");
        match self.next {
            Next::Request if blank => Next::Request,
            Next::Request => Next::Field(None),
            Next::Field(length) if blank => {
                self.heads += 1;
                match length {
                    Some(Length::Chunked) => return Next::ChunkSize,
                    Some(Length::Bytes(length)) => self.skip = length,
                    None => {}
                }
                Next::Request
            }
            Next::Field(earlier) => match (stated_length(line), earlier) {
                (None, _) => self.next,
                (Some(Some(length)), None) => Next::Field(Some(length)),
                _ => Next::Lost,
            },
            // A bare LF ends a line of the head, and for hyper none after it.
            _ if !line.ends_with(b"\r") => Next::Lost,
            Next::ChunkSize => match chunk_size(line) {
                Some(0) => Next::Trailer,
                Some(size) => {
                    self.skip = size.saturating_add(2);
                    Next::ChunkSize
                }
                None => Next::Lost,
            },
            Next::Trailer if blank => Next::Request,
            Next::Trailer | Next::Lost => self.next,
        }
    }
}

/// `None` for a field that does not frame the body, and `Some(None)` for one that does so in a way that is refused.
fn stated_length(line: &[u8]) -> Option<Option<Length>> {
    let value = |name: &[u8]| {
        let (start, value) = line.split_at_checked(name.len())?;
        (start.ends_with(b":") && start.eq_ignore_ascii_case(name)).then(|| value.trim_ascii())
    };
    let bytes = value(b"content-length:").map(|digits| fields::number(digits).map(Length::Bytes));
    bytes.or_else(|| Some(value(b"transfer-encoding:")?.eq_ignore_ascii_case(b"chunked").then_some(Length::Chunked)))
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|byte| !byte.is_ascii_hexdigit()).next()?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
