//! The origin's large bodies, which are generated while they are sent.
//!
//! `/file/SIZE/ANYTHING` has a length, a strong ETag and ranges. `/stream/SIZE/ANYTHING` is chunked and has none of
//! them. Both may be cached for an hour.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use bytes::Buf;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::pattern::Pattern;

const ETAG: &str = "\"v1\"";
const COMMON_HEADERS: &str = "content-type: application/octet-stream\r\ncache-control: max-age=3600\r\n";
const PIECE: usize = 64 << 10;

pub struct FileRequest<'a> {
    pub target: &'a str,
    pub size: usize,
    pub range: Option<&'a str>,
    pub if_range: Option<&'a str>,
}

#[derive(Default)]
pub struct FileServer {
    pub calls: AtomicU64,
    /// The bytes of bodies that were written to a socket.
    pub sent: AtomicU64,
}

pub fn is_file(target: &str) -> bool {
    target.starts_with("/file/") || is_chunked(target)
}

fn is_chunked(target: &str) -> bool {
    target.starts_with("/stream/")
}

impl FileServer {
    pub async fn answer(&self, request: FileRequest<'_>, stream: &mut TcpStream) -> Result<()> {
        self.calls.fetch_add(1, Relaxed);
        let (chunked, (head, bytes)) = (is_chunked(request.target), request.head_and_bytes());
        stream.write_all(head.as_bytes()).await?;
        let (mut pattern, mut left) = (Pattern::at(request.target, bytes.start), bytes.len());
        while left > 0 {
            let piece = pattern.take(left.min(PIECE));
            let (before, after) = if chunked { (format!("{:x}\r\n", piece.len()), "\r\n") } else { Default::default() };
            stream.write_all_buf(&mut Buf::chain(before.as_bytes(), piece).chain(after.as_bytes())).await?;
            self.sent.fetch_add(piece.len() as u64, Relaxed);
            left -= piece.len();
        }
        if chunked {
            stream.write_all(b"0\r\n\r\n").await?;
        }
        Ok(())
    }
}

impl FileRequest<'_> {
    /// The head of the response, and the part of the body that follows it.
    fn head_and_bytes(&self) -> (String, Range<usize>) {
        let size = self.size;
        if is_chunked(self.target) {
            return (format!("HTTP/1.1 200 OK\r\n{COMMON_HEADERS}transfer-encoding: chunked\r\n\r\n"), 0..size);
        }
        let (status, content_range, bytes) = match self.wanted_range() {
            Some(bytes) => {
                let header = format!("content-range: bytes {}-{}/{size}\r\n", bytes.start, bytes.end - 1);
                ("206 Partial Content", header, bytes)
            }
            None => ("200 OK", String::new(), 0..size),
        };
        let headers = format!("etag: {ETAG}\r\naccept-ranges: bytes\r\ncontent-length: {}\r\n", bytes.len());
        (format!("HTTP/1.1 {status}\r\n{COMMON_HEADERS}{headers}{content_range}\r\n"), bytes)
    }

    /// Understands `bytes=FIRST-` and `bytes=FIRST-LAST`. Any other range is ignored, which HTTP allows.
    fn wanted_range(&self) -> Option<Range<usize>> {
        let range = self.range.filter(|_| self.if_range.is_none_or(|validator| validator == ETAG))?;
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        let end = if last.is_empty() { self.size } else { last.parse::<usize>().ok()?.saturating_add(1) };
        Some(first.parse().ok()?..end.min(self.size)).filter(|bytes| !bytes.is_empty())
    }
}
