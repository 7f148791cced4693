//! What the caller is told about a panic that reached the boundary.

use std::any::Any;

pub fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let text =
        payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    format!("internal error in lazyfree, please report it: {}", text.unwrap_or("panic"))
}
