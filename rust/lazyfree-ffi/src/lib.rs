//! The shared library. An export converts arguments, calls the `lazyfree` crate, and lets no panic out.

mod c;
mod java;
mod logging;
mod panics;
mod spill_loop;
