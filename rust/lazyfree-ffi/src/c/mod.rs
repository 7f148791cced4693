//! The C API, which `lazyfree.h` declares.
//!
//! A process may hold several copies of this library, of different releases: the JVM unpacks its own,
//! and a native library links to another. Rust's layouts, locks, tags and thread-locals mean nothing
//! outside their copy. So an export looks at nothing of a pool but its [`table`], which leads to the
//! copy that made the pool.
//!
//! A call goes from [`exports`] through the table to [`warm`] or [`entries`], and on to the [`pool`].
//!
//! The safety conditions of every function here are those that the header states.

mod arguments;
mod creation;
mod entries;
mod exports;
mod handler;
mod options;
mod pool;
mod scopes;
mod spill;
mod status;
mod table;
mod warm;

pub use creation::{device_default, lend};
pub use handler::Handler;
pub use pool::CPool;
pub use spill::{Goal, Lender, Recovery, Wanted};
