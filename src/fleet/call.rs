//! One command or script with its arguments, and its reply.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use fred::types::{Resp3Frame, Value};

use super::{Result, Unavailable};

pub struct Script {
    source: &'static str,
    sha: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Script {
        Script { source, sha: OnceLock::new() }
    }
}

/// Joins `lua/prelude.lua` and the named files into a script.
/// With `when_full` it also runs on a server that is out of memory.
macro_rules! script {
    (when_full $($file:literal),+) => { script!(@ "#!lua flags=allow-oom\n", $($file),+) };
    ($($file:literal),+) => { script!(@ "", $($file),+) };
    (@ $flags:literal, $($file:literal),+) => {
        $crate::fleet::call::Script::new(concat!(
            $flags,
            include_str!("lua/prelude.lua"),
            $(include_str!(concat!("lua/", $file, ".lua"))),+
        ))
    };
}
pub(super) use script;

/// Who waits for a call, which decides its connection and its deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// A client, for `redis.timeout` at most.
    Urgent,
    /// Background work, or a client that is waiting for something slower anyway.
    Patient,
    /// A transfer of about this many bytes, or a scan, which must not hold up the two above.
    Bulk(usize),
    /// A read of the purge log that blocks for this long.
    Blocking(Duration),
}

enum Name {
    Script(&'static Script),
    Command(&'static str),
    Exists,
}

pub struct Call {
    name: Name,
    keys: Vec<String>,
    args: Vec<Value>,
    pub pace: Pace,
}

impl Call {
    pub fn script(script: &'static Script, keys: impl IntoIterator<Item = String>) -> Call {
        Call { name: Name::Script(script), keys: keys.into_iter().collect(), args: Vec::new(), pace: Pace::Patient }
    }

    /// `key` says where the command goes. The caller also passes it among the arguments.
    pub fn command(name: &'static str, key: &str) -> Call {
        Call { name: Name::Command(name), keys: vec![key.into()], args: Vec::new(), pace: Pace::Patient }
    }

    /// fred sends calls of this kind together, where it flushes after each script and custom command.
    pub fn exists(key: String) -> Call {
        Call { name: Name::Exists, keys: vec![key], args: Vec::new(), pace: Pace::Patient }
    }

    /// Any of its keys, which share a slot.
    pub fn key(&self) -> &str {
        self.keys.first().map_or("", String::as_str)
    }

    pub fn bytes(mut self, arg: impl Into<Bytes>) -> Call {
        self.args.push(Value::Bytes(arg.into()));
        self
    }

    pub fn text(self, arg: impl ToString) -> Call {
        self.bytes(arg.to_string())
    }

    pub fn ms(self, span: Duration) -> Call {
        self.text(span.as_millis())
    }

    pub fn flag(self, set: bool) -> Call {
        self.bytes(if set { "1" } else { "0" })
    }

    pub fn pace(self, pace: Pace) -> Call {
        Call { pace, ..self }
    }

    /// The command and its arguments, unless it is [`Call::exists`].
    /// A script goes by its hash, unless the server is known to lack it.
    pub fn words(&self, with_source: bool) -> Option<(&'static str, Vec<Value>)> {
        let (command, script) = match self.name {
            Name::Command(name) => return Some((name, self.args.clone())),
            Name::Exists => return None,
            Name::Script(script) if with_source => ("EVAL", script.source),
            Name::Script(script) => {
                ("EVALSHA", script.sha.get_or_init(|| fred::util::sha1_hash(script.source)).as_str())
            }
        };
        let mut words = Vec::with_capacity(2 + self.keys.len() + self.args.len());
        words.extend([Value::from_static_str(script), Value::Integer(self.keys.len() as i64)]);
        words.extend(self.keys.iter().map(|key| Value::Bytes(key.clone().into())).chain(self.args.iter().cloned()));
        Some((command, words))
    }
}

/// A reply that has another shape than the caller asks for counts as no reply.
#[derive(Debug)]
pub struct Reply(pub Resp3Frame);

impl Reply {
    pub fn bytes(&self) -> Result<&Bytes> {
        match &self.0 {
            Resp3Frame::BlobString { data, .. } | Resp3Frame::SimpleString { data, .. } => Ok(data),
            _ => Err(Unavailable),
        }
    }

    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.bytes()?).map_err(|_| Unavailable)
    }

    pub fn parse<T: std::str::FromStr>(&self) -> Result<T> {
        self.text()?.parse().map_err(|_| Unavailable)
    }

    pub fn int(&self) -> Result<i64> {
        match self.0 {
            Resp3Frame::Number { data, .. } => Ok(data),
            _ => Err(Unavailable),
        }
    }

    /// Milliseconds; a negative number is no time.
    pub fn span(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.int()?.clamp(0, 1 << 40) as u64))
    }

    pub fn list(self) -> Result<Vec<Reply>> {
        match self.0 {
            Resp3Frame::Array { data, .. } => Ok(data.into_iter().map(Reply).collect()),
            Resp3Frame::Null => Ok(Vec::new()),
            _ => Err(Unavailable),
        }
    }

    pub fn array<const N: usize>(self) -> Result<[Reply; N]> {
        self.list()?.try_into().map_err(|_| Unavailable)
    }
}
