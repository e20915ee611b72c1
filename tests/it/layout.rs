//! The shape of the source: what may import what, where a type lives, and how long a function may be.

mod circles;
mod functions;
mod layers;
mod names;
mod purity;
mod source;
mod types;
