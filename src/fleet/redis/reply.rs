//! Reads the reply to a call.

use std::time::Duration;

use bytes::Bytes;
use fred::types::Resp3Frame;

use super::error::Result;
use crate::machine::Unavailable;

/// Each accessor fails with [`Unavailable`] if the reply has another type, as if Redis had not answered.
#[derive(Debug)]
pub struct RedisReply(pub(super) Resp3Frame);

impl RedisReply {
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

    /// Reads a number of milliseconds. A negative number becomes zero.
    pub fn duration(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.int()?.clamp(0, 1 << 40) as u64))
    }

    pub fn list(self) -> Result<Vec<RedisReply>> {
        match self.0 {
            Resp3Frame::Array { data, .. } => Ok(data.into_iter().map(RedisReply).collect()),
            Resp3Frame::Null => Ok(Vec::new()),
            _ => Err(Unavailable),
        }
    }

    pub fn array<const N: usize>(self) -> Result<[RedisReply; N]> {
        self.list()?.try_into().map_err(|_| Unavailable)
    }
}
