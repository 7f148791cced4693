//! Prints `lazyfree.cuh` as it is shipped.

fn main() {
    print!("{}", lazyfree_cuh::text());
}
