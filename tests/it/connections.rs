//! A connection, a stream or a lookup that is stuck ends in time, and holds up no other.

mod frames;
mod stalls;
mod tunnels;
