//! The shared library. An export converts arguments, calls the `lazyfree` crate, and lets no panic out.

mod c;
mod java;
mod logging;
mod spill_loop;

use std::any::Any;

/// The message for a panic that reached the boundary.
fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let text =
        payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    format!("internal error in lazyfree, please report it: {}", text.unwrap_or("panic"))
}
