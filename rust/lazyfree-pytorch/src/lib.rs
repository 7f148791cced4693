//! Makes libtorch allocate from lazyfree.
//!
//! The adapter links to neither. It finds both among the libraries that the process has loaded, so one
//! build serves every supported libtorch and CUDA, and needs no C++ compiler.
//!
//! `allocator`, `gpu`, `graphs` and `streams` decide what happens to a tensor's memory, in safe code.
//! The other modules speak to libtorch, the driver and the JVM.
#![cfg(target_os = "linux")]

mod allocator;
mod driver;
mod exports;
mod gpu;
mod graphs;
mod hooks;
mod streams;
mod torch;
