//! One command or script call, with its keys and arguments.

use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;

use super::script::Script;

/// Who waits for a call. This decides which connection carries it, and how long it may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallClass {
    /// A client waits for it, for `redis.timeout` at most.
    Urgent,
    /// It is background work, or its client is waiting for something slower anyway. This is the default.
    Normal,
    /// A scan, or a transfer of about this many bytes. It uses a separate connection, so it delays no small call.
    Bulk(usize),
    /// A read of the purge log that blocks for up to this long. It also uses a separate connection.
    Blocking(Duration),
}

enum CallKind {
    Script(&'static Script),
    Command(&'static str),
    Exists,
}

/// A call under construction. `bytes`, `text`, `ms` and `flag` each append one argument.
pub struct RedisCall {
    kind: CallKind,
    keys: Vec<String>,
    args: Vec<Value>,
    pub(super) class: CallClass,
}

impl RedisCall {
    pub fn script(script: &'static Script, keys: impl IntoIterator<Item = String>) -> RedisCall {
        RedisCall {
            kind: CallKind::Script(script),
            keys: keys.into_iter().collect(),
            args: Vec::new(),
            class: CallClass::Normal,
        }
    }

    /// `key` only selects the master. The caller must also pass it as an argument, if the command needs it.
    pub fn command(name: &'static str, key: &str) -> RedisCall {
        RedisCall { kind: CallKind::Command(name), keys: vec![key.into()], args: Vec::new(), class: CallClass::Normal }
    }

    /// `EXISTS` has its own constructor because fred pipelines the commands that it knows. It flushes the socket after
    /// each script and each custom command.
    pub fn exists(key: String) -> RedisCall {
        RedisCall { kind: CallKind::Exists, keys: vec![key], args: Vec::new(), class: CallClass::Normal }
    }

    /// The key that selects the master. All keys of one call are in the same slot.
    pub fn key(&self) -> &str {
        self.keys.first().map_or("", String::as_str)
    }

    pub fn bytes(mut self, arg: impl Into<Bytes>) -> RedisCall {
        self.args.push(Value::Bytes(arg.into()));
        self
    }

    pub fn text(self, arg: impl ToString) -> RedisCall {
        self.bytes(arg.to_string())
    }

    pub fn ms(self, span: Duration) -> RedisCall {
        self.text(span.as_millis())
    }

    pub fn flag(self, set: bool) -> RedisCall {
        self.bytes(if set { "1" } else { "0" })
    }

    pub fn class(self, class: CallClass) -> RedisCall {
        RedisCall { class, ..self }
    }

    /// Returns the command's name and arguments, or `None` for [`RedisCall::exists`], which fred encodes. A script is
    /// sent as its hash, unless `with_source` is set.
    pub(super) fn to_command(&self, with_source: bool) -> Option<(&'static str, Vec<Value>)> {
        let (command, script) = match self.kind {
            CallKind::Command(name) => return Some((name, self.args.clone())),
            CallKind::Exists => return None,
            CallKind::Script(script) if with_source => ("EVAL", script.source()),
            CallKind::Script(script) => ("EVALSHA", script.sha()),
        };
        let mut words = Vec::with_capacity(2 + self.keys.len() + self.args.len());
        words.extend([Value::from_static_str(script), Value::Integer(self.keys.len() as i64)]);
        words.extend(self.keys.iter().map(|key| Value::Bytes(key.clone().into())).chain(self.args.iter().cloned()));
        Some((command, words))
    }
}
