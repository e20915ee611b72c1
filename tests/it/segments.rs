//! Bodies above 8 MiB, which are kept in segments.

mod file;
mod losses;
mod ranges;
mod sharing;
