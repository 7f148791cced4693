//! Where blocks go. It deals in offsets, and never touches a device.

mod blocks;
mod heap;
mod table;

pub use blocks::{Blocks, Class, Found, Record, State, flag, padded};
pub use heap::{Cut, Heap, NodeId, Scratch};
pub use table::Table;
