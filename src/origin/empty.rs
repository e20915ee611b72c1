//! The marker of an answer that found nothing.

/// A response with this in its extensions becomes a null entry.
#[derive(Clone, Copy)]
pub struct Empty;
