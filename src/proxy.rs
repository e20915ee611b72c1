//! One request, as named steps: `receive` it, answer it as a `hit`, wait for a fill as a `miss`, or `pass` it on.

mod exchange;
mod hit;
mod miss;
mod pass;
mod preconditions;
mod prepared;
mod purge_method;
mod receive;
mod respond;
mod status;

pub use exchange::Proxy;
pub use purge_method::{is_purge, purge_request};
pub use receive::{Handled, handle, reject};
pub use status::Rejection;
