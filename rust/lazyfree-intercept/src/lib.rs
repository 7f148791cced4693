//! Serves the CUDA driver's allocation calls from lazyfree, for libraries that know nothing of it.
//!
//! Before any library has looked at the driver, `hooks` rewrites the entries of its symbol table in memory. A library
//! that asks `cuGetProcAddress` gets the same hooks. Each hook either serves its call or passes it on unchanged.
//!
//! | Module | Job |
//! |---|---|
//! | `hooks`, `call` | Which entry points are replaced, and the way in and out of each |
//! | `allocation`, `queries` | What the hooks do |
//! | `callers` | Which library is calling, and whether it is served |
//! | `gpus`, `gpu` | Which GPU a call is for, and its pool |
//! | `blocks` | The blocks that have been served |
//! | `driver_pools` | Which of the driver's stream-ordered pools lazyfree can stand in for |
//! | `captures` | Whether a graph capture is open, which decides how a free waits |
//! | `launches` | Holding back launches and copies while a pool goes to sleep or wakes |
//! | `natives`, `java` | Calls from the agent and to it |
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod allocation;
mod blocks;
mod call;
mod callers;
mod captures;
mod driver_pools;
mod gpu;
mod gpus;
mod hooks;
mod java;
mod launches;
mod natives;
mod queries;

/// Writes a line to stderr. A hook may run where Java cannot be called, and stderr may be closed.
fn say(text: std::fmt::Arguments<'_>) {
    use std::io::Write;
    drop(std::io::stderr().write_all(format!("lazyfree: {text}\n").as_bytes()));
}
