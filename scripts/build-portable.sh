#!/usr/bin/env bash
# Builds a library that is shipped, in OUTPUT/PLATFORM, for each platform.
# Zig links it: for Linux against an old glibc's symbols, whatever this machine has.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

(($# > 4)) || fail "usage: $0 CRATE NAME CARGO_TARGET_DIR OUTPUT PLATFORM..."
readonly crate=$1 name=$2 target_dir=$3/portable output=$4

use_zig || fail "the library that is shipped is linked by Zig, which takes Python 3 with its venv module." \
    "Give Gradle -Pportable=false to ship one that is built for this machine instead."

for platform in "${@:5}"; do
    target=$(rust_target "$platform")
    use_rust_target "$target" || fail "the library for $platform needs the Rust target $target, and rustup could" \
        "not add it. Give Gradle -Pplatforms with those that you need, such as -Pplatforms=linux-x86_64."
    prefix=lib suffix=.so
    [[ $platform != windows-* ]] || prefix='' suffix=.dll
    cargo-zigbuild build --release --locked --package "$crate" --target "$(zig_target "$platform")" \
        --target-dir "$target_dir"
    mkdir -p "$output/$platform"
    cp "$target_dir/$target/release/$prefix${crate//-/_}$suffix" "$output/$platform/$prefix$name$suffix"
done
