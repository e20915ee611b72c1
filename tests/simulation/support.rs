//! The part of the black-box tests' support code that starts a real `redis-server`.

#![allow(dead_code, reason = "the black-box tests use the rest")]

#[path = "../it/support/port.rs"]
mod port;
#[path = "../it/support/process.rs"]
mod process;
#[path = "../it/support/redis.rs"]
mod redis;
#[path = "../it/support/wait.rs"]
mod wait;
#[path = "../it/support/wire.rs"]
mod wire;

use port::Port;
use process::{Process, Signal};
pub use redis::Redis as RedisServer;
use wait::{PATIENCE, eventually, eventually_some};
