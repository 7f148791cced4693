//! Joins `lazyfree.cuh` and its parts into the one file that is shipped, since NVRTC reads no files.

macro_rules! parts {
    ($($name:literal),*) => {
        [$((
            concat!("#include \"../cuda/", $name, "\""),
            include_str!(concat!("../../lazyfree-ffi/cuda/", $name)),
        )),*]
    };
}

/// The text of the header, with each part in place of the line that includes it.
pub fn text() -> String {
    let header = include_str!("../../lazyfree-ffi/include/lazyfree.cuh").to_owned();
    parts!(
        "layout.cuh",
        "primitives.cuh",
        "warp.cuh",
        "page_map.cuh",
        "view.cuh",
        "pages.cuh",
        "blocks.cuh",
        "arena.cuh"
    )
    .iter()
    .fold(header, |header, (include, part)| header.replace(include, part))
}
