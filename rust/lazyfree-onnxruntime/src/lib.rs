//! Makes ONNX Runtime allocate from lazyfree.
//!
//! ONNX Runtime names a stream when it allocates, but none when it frees, and tells nobody when it destroys one.
//! A stream that a run has named does last until that run returns. So the adapter wraps the calls of `OrtApi`
//! that run a session, and frees on the streams of the call that is under way.
//!
//! `memory` and `call` decide what happens to a block, in safe code. The other modules speak to ONNX Runtime,
//! the C++ library and the JVM.
#![cfg(target_os = "linux")]

mod allocator;
mod api;
mod call;
mod exception;
mod exports;
mod memory;
mod sessions;
