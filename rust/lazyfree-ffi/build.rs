//! Links the library so that several copies of it can share a process.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // The optimiser may fold a private function into an identical export, which the dynamic
        // linker would then look up in whichever copy came first.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    }
}
