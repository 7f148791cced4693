#!/usr/bin/env bash
# Runs the locks and lock-free tables under Miri, and the core's tests under the address sanitizer.
#   MIRI_SEEDS      how many orders of threads and stores Miri tries; 2 by default
#   LAZYFREE_SEEDS  how many random programs of each kind the sanitizer runs; 2 by default
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

command -v rustup >/dev/null || fail "Miri and the address sanitizer come with nightly Rust, which needs rustup"
rustup component add --toolchain nightly miri rust-src 2>/dev/null ||
    rustup toolchain install nightly --profile minimal --component miri,rust-src

# Naming the target keeps the sanitizer out of build scripts and macros.
host=$(rustc +nightly --print host-tuple)
readonly core=(--locked --package lazyfree --lib --target "$host" --target-dir "${CARGO_TARGET_DIR:-target}/nightly")

# parking_lot keeps pointers in integers.
readonly flags="-Zmiri-many-seeds=0..${MIRI_SEEDS:-2} -Zmiri-permissive-provenance"
MIRIFLAGS="$flags -Zmiri-preemption-rate=0.05" cargo +nightly miri test "${core[@]}" -- --quiet tests::exclusion
# Tracking borrows would be too slow on tables of thousands of atomics, to which no reference is ever unique.
# A pool reads the time of day, which isolation forbids.
MIRIFLAGS="$flags -Zmiri-disable-stacked-borrows -Zmiri-disable-isolation" \
    cargo +nightly miri test "${core[@]}" -- --quiet tests::lock_free arenas::directory
# A simulated device that never takes its memory back is kept by the cleanup that waits for it, so leaks do not count.
export CARGO_PROFILE_TEST_DEBUG=line-tables-only
LAZYFREE_SEEDS=${LAZYFREE_SEEDS:-2} ASAN_OPTIONS=detect_leaks=0 RUSTFLAGS=-Zsanitizer=address \
    cargo +nightly test "${core[@]}" -- --quiet
echo "dev: Miri and the address sanitizer found nothing"
