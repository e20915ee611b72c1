//! An origin with one large file, at every URL.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use rand::prelude::*;

use crate::support::*;

pub const MIB: usize = 1 << 20;
/// It is kept in segments, and fits in the smallest share of memory.
pub const LARGE: usize = 9 * MIB + 1234;
/// Twice what [`SMALL_MEMORY`] keeps.
pub const HUGE: usize = 32 * MIB;
pub const SMALL_MEMORY: &str = "memory: {max_size: 8MiB}";

/// Each version of a file starts one byte further in.
static CONTENT: LazyLock<Bytes> = LazyLock::new(|| {
    let mut block = vec![0; 99_991];
    StdRng::seed_from_u64(1).fill_bytes(&mut block);
    block.repeat(HUGE / block.len() + 2).into()
});

#[derive(Clone)]
pub struct LargeFile {
    serving: Serving,
    size: usize,
    pub cache_control: &'static str,
    /// The first answer pauses after this many bytes, until the gate is open.
    pub pause: Option<(usize, Gate)>,
    /// A range is cut short after this many bytes, which HTTP allows.
    pub longest_part: usize,
    version: Arc<AtomicUsize>,
    offered: Arc<AtomicUsize>,
}

impl LargeFile {
    pub fn new(serving: Serving, size: usize) -> LargeFile {
        let (version, offered) = Default::default();
        LargeFile { serving, size, cache_control: "max-age=600", pause: None, longest_part: size, version, offered }
    }

    pub fn origin(&self) -> Origin {
        let file = self.clone();
        Origin::start(move |call| file.answer(call))
    }

    pub fn content(&self) -> Bytes {
        CONTENT.slice(self.version.load(Relaxed)..).slice(..self.size)
    }

    pub fn change(&self) {
        self.version.fetch_add(1, Relaxed);
    }

    /// The bytes of all the bodies that the origin has begun to send.
    pub fn offered(&self) -> usize {
        self.offered.load(Relaxed)
    }

    pub fn answer(&self, call: &Call) -> Reply {
        let (tag, mut body) = (format!("\"{}\"", self.version.load(Relaxed)), self.content());
        if call.header("if-none-match") == Some(&tag) {
            return Reply::status(304).cache(self.cache_control).header("ETag", tag);
        }
        let is_current = call.header("if-range").is_none_or(|validator| validator == tag);
        let mut reply = match call.header("range").filter(|_| self.serving == Serving::Ranges && is_current) {
            None => Reply::ok(),
            Some(range) => {
                let (first, last) = range.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
                let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap_or(self.size - 1));
                let last = last.min(first + self.longest_part - 1);
                body = body.slice(first..=last);
                Reply::status(206).header("Content-Range", format!("bytes {first}-{last}/{}", self.size))
            }
        };
        reply = reply.cache(self.cache_control);
        if self.serving.is_resumable() {
            reply = reply.header("ETag", tag);
        }
        if self.serving != Serving::Chunked {
            reply = reply.header("Content-Length", body.len());
        }
        self.offered.fetch_add(body.len(), Relaxed);
        match self.pause.filter(|_| call.number == 1) {
            Some((at, gate)) => reply.chunk(body.split_to(at)).pause(gate).chunk(body),
            None => reply.chunk(body),
        }
    }
}

/// Reads on until `body` has at least `length` bytes.
pub fn read_to(stream: &mut Streaming, body: &mut Vec<u8>, length: usize) {
    while body.len() < length {
        body.extend(stream.piece().expect("the body was cut").expect("the body ended"));
    }
}

/// Reads the rest, and returns whether it ended cleanly.
pub fn read_rest(stream: &mut Streaming, body: &mut Vec<u8>) -> bool {
    loop {
        match stream.piece() {
            Ok(Some(piece)) => body.extend(piece),
            end => return end.is_ok(),
        }
    }
}
