//! Large bodies, which are kept in segments.
//!
//! The fill of such a body stores its entry at once, and hands the response to a *download*. That cuts the body into
//! segments, and puts each in memory and in Redis. It moves at the pace of its fastest reader on any node.
//!
//! A reader takes each segment from memory, from a download on its node, or from Redis. If none has it, one reader in
//! the fleet asks the origin again and starts another download. A reader that cannot go on gets an error.

mod claim;
mod cutter;
mod download;
mod load;
mod reader;
mod source;
mod unpack;

pub use download::{room_for_download, start};
pub use reader::SegmentReader;
pub use source::SegmentSource;
pub use unpack::unpacked;
