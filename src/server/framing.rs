//! Follows the requests in an HTTP/1 connection's bytes, to find one whose length is ambiguous (RFC 9112 §6.3).
//!
//! hyper chooses one length for such a request, and hides the headers that gave the other. A proxy in front may have
//! chosen the other one, which allows request smuggling. This parser has to agree with hyper only on input that hyper
//! accepts, because any other input ends the connection.

#[cfg(test)]
mod tests;

use crate::policy::fields;

pub const LARGEST_HEAD: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq)]
enum BodyLength {
    Bytes(u64),
    Chunked,
}

/// What the next line is.
#[derive(Clone, Copy, Default, PartialEq)]
enum NextLine {
    #[default]
    Request,
    /// A header line. It holds the length that an earlier line of this head has stated.
    Field(Option<BodyLength>),
    ChunkSize,
    Trailer,
    /// The framing was ambiguous or invalid, so it is not known where the next request starts.
    Lost,
}

/// As much of a request line as one read holds, without its LF.
pub struct LinePiece<'a> {
    pub bytes: &'a [u8],
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Framing {
    next: NextLine,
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
        while self.next != NextLine::Lost {
            let skipped = self.skip.min(bytes.len() as u64);
            (self.skip, bytes) = (self.skip - skipped, &bytes[skipped as usize..]);
            if matches!(self.next, NextLine::Field(_)) && self.partial.is_empty() {
                bytes = skip_other_fields(bytes);
            }
            if bytes.is_empty() {
                break;
            }
            let end = memchr::memchr(b'\n', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            if self.next == NextLine::Request
                && stop(LinePiece { bytes: piece, is_whole: end.is_some() && self.partial.is_empty() })
            {
                return all.len() - bytes.len();
            }
            let Some(end) = end else {
                if self.partial.len() + piece.len() > LARGEST_HEAD {
                    (self.next, self.partial) = (NextLine::Lost, Vec::new());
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

    /// Once the framing is lost, the number of requests that came before that point. Until then, `None`.
    pub fn sound_requests(&self) -> Option<u64> {
        (self.next == NextLine::Lost).then_some(self.heads)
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
        self.next == NextLine::Request && self.skip == 0 && self.partial.is_empty()
    }

    /// `line` is without its LF.
    fn after(&mut self, line: &[u8]) -> NextLine {
        let blank = matches!(line, b"" | b"\r");
        match self.next {
            NextLine::Request if blank => NextLine::Request,
            NextLine::Request => NextLine::Field(None),
            NextLine::Field(length) if blank => {
                self.heads += 1;
                match length {
                    Some(BodyLength::Chunked) => return NextLine::ChunkSize,
                    Some(BodyLength::Bytes(length)) => self.skip = length,
                    None => {}
                }
                NextLine::Request
            }
            NextLine::Field(earlier) => match (stated_length(line), earlier) {
                (StatedLength::Nothing, _) => self.next,
                (StatedLength::Valid(length), None) => NextLine::Field(Some(length)),
                _ => NextLine::Lost,
            },
            // hyper accepts a bare LF as the end of a line in the head, but not in a chunked body.
            _ if !line.ends_with(b"\r") => NextLine::Lost,
            NextLine::ChunkSize => match chunk_size(line) {
                Some(0) => NextLine::Trailer,
                Some(size) => {
                    self.skip = size.saturating_add(2);
                    NextLine::ChunkSize
                }
                None => NextLine::Lost,
            },
            NextLine::Trailer if blank => NextLine::Request,
            NextLine::Trailer | NextLine::Lost => self.next,
        }
    }
}

/// Skips the whole header lines whose first byte shows that they neither state a length nor end the head.
fn skip_other_fields(mut bytes: &[u8]) -> &[u8] {
    while !matches!(bytes, [] | [b'c' | b'C' | b't' | b'T' | b'\r' | b'\n', ..])
        && let Some(end) = memchr::memchr(b'\n', bytes)
    {
        bytes = &bytes[end + 1..];
    }
    bytes
}

/// What one header line says about the length of the body.
enum StatedLength {
    /// The line is about something else.
    Nothing,
    Valid(BodyLength),
    /// A `Content-Length` that is not a number, or a `Transfer-Encoding` other than `chunked`.
    Refused,
}

fn stated_length(line: &[u8]) -> StatedLength {
    let value = |name: &[u8]| {
        let (start, value) = line.split_at_checked(name.len())?;
        (start.ends_with(b":") && start.eq_ignore_ascii_case(name)).then(|| value.trim_ascii())
    };
    let length = if let Some(digits) = value(b"content-length:") {
        fields::number(digits).map(BodyLength::Bytes)
    } else if let Some(coding) = value(b"transfer-encoding:") {
        coding.eq_ignore_ascii_case(b"chunked").then_some(BodyLength::Chunked)
    } else {
        return StatedLength::Nothing;
    };
    length.map_or(StatedLength::Refused, StatedLength::Valid)
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|byte| !byte.is_ascii_hexdigit()).next()?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
