#!/usr/bin/env bash
# Builds a library that is shipped, as OUTPUT/linux-ARCH/libNAME.so, for each installed Rust target.
# Zig links it against an old glibc's symbols, whatever this machine has.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

readonly GLIBC=2.17

(($# == 4)) || fail "usage: $0 CRATE NAME CARGO_TARGET_DIR OUTPUT"
readonly crate=$1 name=$2 target_dir=$3/portable output=$4

use_zig || fail "the library for glibc $GLIBC needs Python 3 with its venv module, and one of the Rust targets" \
    "x86_64-unknown-linux-gnu and aarch64-unknown-linux-gnu." \
    "Give Gradle -Pportable=false to ship one that is built for this machine instead."

for arch in $(portable_architectures); do
    target=$arch-unknown-linux-gnu
    cargo zigbuild --release --locked --package "$crate" --target "$target.$GLIBC" --target-dir "$target_dir"
    mkdir -p "$output/linux-$arch"
    cp "$target_dir/$target/release/lib${crate//-/_}.so" "$output/linux-$arch/lib$name.so"
done
