//! What the origin does about one request.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;

use super::wire::encode_chunk;
use super::{Call, Gate, Headers};

/// A scripted response. Unless it is given a body or chunks, its body is `v1`, `v2`, ...: the
/// number of the call for its target.
#[derive(Default)]
pub struct Reply {
    status: u16,
    headers: Headers,
    body: Option<Bytes>,
    raw: Option<Bytes>,
    gate: Option<Gate>,
    delay: Duration,
    steps: Vec<Step>,
    cut: bool,
}

enum Step {
    Chunk(Bytes),
    Pause(Gate),
}

impl Reply {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    /// Writes exactly these bytes and closes the connection.
    pub fn raw(bytes: impl Into<Bytes>) -> Self {
        Self { raw: Some(bytes.into()), ..Self::default() }
    }

    /// Closes the connection without a byte.
    pub fn hang_up() -> Self {
        Self::raw("")
    }

    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.add(name, value);
        self
    }

    pub fn cache(self, cache_control: &str) -> Self {
        self.header("Cache-Control", cache_control)
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// Sends nothing until the gate is open.
    pub fn after(mut self, gate: Gate) -> Self {
        self.gate = Some(gate);
        self
    }

    /// Sends nothing for a while. Prefer a gate, unless the time itself matters.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Adds a piece to a streamed body, which is chunked unless `Content-Length` was set.
    pub fn chunk(mut self, data: impl Into<Bytes>) -> Self {
        self.steps.push(Step::Chunk(data.into()));
        self
    }

    /// Holds a streamed body at this point until the gate is open.
    pub fn pause(mut self, gate: Gate) -> Self {
        self.steps.push(Step::Pause(gate));
        self
    }

    /// Closes the connection instead of ending a streamed body.
    pub fn cut(mut self) -> Self {
        self.cut = true;
        self
    }

    pub(super) fn await_turn(&self) {
        if let Some(gate) = self.gate {
            gate.wait();
        }
        std::thread::sleep(self.delay);
    }

    /// An error means that the connection is to be closed.
    pub(super) fn write(mut self, call: &Call, mut out: &TcpStream) -> io::Result<()> {
        if let Some(raw) = &self.raw {
            out.write_all(raw)?;
            return Err(ErrorKind::ConnectionAborted.into());
        }
        let status_line = format!("HTTP/1.1 {} Scripted", self.status);
        if matches!(self.status, 204 | 304) {
            return out.write_all(&self.headers.after(&status_line));
        }
        if self.steps.is_empty() {
            let body = self.body.take().unwrap_or_else(|| format!("v{}", call.number).into());
            self.headers.add_if_absent("Content-Length", body.len());
            self.steps.push(Step::Chunk(body));
        }
        let chunked = self.headers.get("content-length").is_none();
        if chunked {
            self.headers.add("Transfer-Encoding", "chunked");
        }
        out.write_all(&self.headers.after(&status_line))?;
        if call.method == "HEAD" {
            return Ok(());
        }
        for step in self.steps {
            match step {
                Step::Chunk(data) if chunked => out.write_all(&encode_chunk(&data))?,
                Step::Chunk(data) => out.write_all(&data)?,
                Step::Pause(gate) => gate.wait(),
            }
        }
        match (self.cut, chunked) {
            (true, _) => Err(ErrorKind::ConnectionAborted.into()),
            (false, true) => out.write_all(&encode_chunk(b"")),
            (false, false) => Ok(()),
        }
    }
}
