//! HTTP/1.1 framing (RFC 9112), for both the client and the origin.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, Read};

/// Header lines in the order sent. Names match in any case.
#[derive(Clone, Debug, Default)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    /// The first line with this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        let named = self.0.iter().filter(|(n, _)| n.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).collect()
    }

    pub fn add(&mut self, name: &str, value: impl Display) {
        self.0.push((name.to_owned(), value.to_string()));
    }

    pub(super) fn add_if_absent(&mut self, name: &str, value: impl Display) {
        if self.get(name).is_none() {
            self.add(name, value);
        }
    }

    pub(super) fn after(&self, first_line: &str) -> Vec<u8> {
        let lines = self.0.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        format!("{first_line}\r\n{}\r\n", lines.collect::<String>()).into_bytes()
    }
}

/// The request or status line, split at spaces, and the headers.
pub fn read_head(reader: &mut impl BufRead) -> io::Result<(Vec<String>, Headers)> {
    let first = read_line(reader)?.split(' ').map(str::to_owned).collect();
    Ok((first, read_fields(reader)?))
}

fn read_fields(reader: &mut impl BufRead) -> io::Result<Headers> {
    let mut headers = Headers::default();
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        headers.add(name, value.trim());
    }
    Ok(headers)
}

pub fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    let line = line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into_owned())
}

pub fn encode_chunk(data: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

/// What is left of a body.
#[derive(Clone, Copy)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    pub fn stated(headers: &Headers) -> Option<Self> {
        if headers.get("transfer-encoding").is_some() {
            return Some(Self::Chunked);
        }
        Some(Self::Length(headers.get("content-length")?.parse().unwrap()))
    }

    /// The next piece: `None` at a clean end, and an error for a body that was cut.
    pub fn next(&mut self, reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
        match *self {
            Self::Length(0) => Ok(None),
            Self::Length(left) => {
                let piece = available(&mut reader.take(left))?.ok_or(ErrorKind::UnexpectedEof)?;
                *self = Self::Length(left - piece.len() as u64);
                Ok(Some(piece))
            }
            Self::UntilClose => available(reader),
            Self::Chunked => {
                let size = usize::from_str_radix(&read_line(reader)?, 16).unwrap();
                let mut piece = vec![0; size];
                reader.read_exact(&mut piece)?;
                if size == 0 {
                    read_fields(reader)?;
                    *self = Self::Length(0);
                    return Ok(None);
                }
                assert_eq!(read_line(reader)?, "", "a chunk is longer than it says");
                Ok(Some(piece))
            }
        }
    }
}

fn available(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let piece = loop {
        match reader.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => break result?.to_vec(),
        }
    };
    reader.consume(piece.len());
    Ok((!piece.is_empty()).then_some(piece))
}
