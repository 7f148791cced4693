//! What the adapters for libtorch, ONNX Runtime and the CUDA driver share.
//!
//! An adapter links neither to lazyfree nor to the library that it serves. It finds both among the libraries
//! that the process has loaded, and reaches a pool through the C API.
#![cfg(target_os = "linux")]

mod context;
mod driver;
mod failure;
mod jni;
mod library;
mod plain;
mod pool;
mod pools;
mod segment;

pub use context::Context;
pub use driver::{Driver, check};
pub use failure::{Code, Failure, Outcome, without_panic};
pub use jni::{or_throw_in_java, pools_from_java};
pub use library::Library;
pub use plain::PlainMemory;
pub use pool::{Handle, Handler, Pool, Scope, Tag, Usage};
pub use pools::{FindPool, Pools};
pub use segment::{Segment, overwrite};
