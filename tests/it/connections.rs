//! A connection, a stream or a lookup that is stuck ends in time, and holds up no other.

mod frames;
mod grpc;
mod handshakes;
mod lookups;
mod stalls;
mod tunnels;
