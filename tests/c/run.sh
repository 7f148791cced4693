#!/usr/bin/env bash
# Builds and runs the tests of the C API. Those that need a GPU, nvcc or cuStateVec are skipped without.
#   LAZYFREE_LIBRARY   a liblazyfree.so to test, in place of building one with cargo
#   CUSTATEVEC_ROOT    the folder with cuStateVec's include/ and lib/, such as the wheel's cuquantum/
#   CUDA_HOME          the CUDA toolkit, /usr/local/cuda by default
set -euo pipefail
[[ -z ${LAZYFREE_LIBRARY:-} ]] || LAZYFREE_LIBRARY=$(realpath "$LAZYFREE_LIBRARY")
[[ -z ${CUSTATEVEC_ROOT:-} ]] || CUSTATEVEC_ROOT=$(realpath "$CUSTATEVEC_ROOT")
cd "$(dirname "$0")/../.."

readonly build=$PWD/build/c include=rust/lazyfree-ffi/include cuda=${CUDA_HOME:-/usr/local/cuda}
readonly strict=(-Wall -Wextra -Werror)
passed=0 failed=0

# Compiles tests/c/NAME.c, or the file of that name in FOLDER.
compile() {
    cc -std=c11 -O1 "${strict[@]}" -I "$include" -o "$build/$1" "${FOLDER:-tests/c}/$1.c" "${@:2}" \
        -L "$build" -llazyfree -Wl,-rpath,"$build"
}

# Runs a program that reports its own cases. The time limit turns a hang into a failure.
cases() {
    local status=0
    timeout 300 "$@" >"$build/output" 2>&1 || status=$?
    cat "$build/output"
    passed=$((passed + $(grep -c '^ok ' "$build/output" || true)))
    if ((status != 0)); then
        echo "FAILED $*: exit status $status"
        failed=$((failed + 1))
    fi
}

# Runs a function as one case.
one_case() {
    if "$1"; then
        echo "ok $1"
        passed=$((passed + 1))
    else
        echo "FAILED $1"
        failed=$((failed + 1))
    fi
}

the_example_runs_and_logs_nothing() {
    [[ $(env -u LAZYFREE_LOG "$build/example" simulated 2>&1) == "2 allocations, 1 from reused memory" ]]
}

the_log_goes_to_stderr_when_asked() {
    [[ $(LAZYFREE_LOG=debug "$build/example" simulated 2>&1 >/dev/null) == *DEBUG*mapped* ]]
}

repeated_failures_are_summarised_by_the_end_of_the_process() {
    local log
    compile flood && log=$(LAZYFREE_LOG=warn "$build/flood" 2>&1) &&
        [[ $(grep -c 'out of GPU memory' <<<"$log") == 11 && $log == *"the latest of 490 such warnings"* ]]
}

the_header_is_strict_c99() {
    cc -std=c99 -pedantic "${strict[@]}" -fsyntax-only "$include/lazyfree.h"
}

the_library_exports_what_the_header_declares() {
    diff <(sed -nE 's/^[a-z].*[ *](lazyfree_[a-z_]+)\(.*/\1/p' "$include/lazyfree.h" | sort) \
        <(nm --dynamic --defined-only "$build/liblazyfree.so" | grep -o '\<lazyfree_[a-z_]*' | sort)
}

the_library_looks_up_none_of_its_own_exports() {
    local relocations
    relocations=$(readelf --relocs --wide "$build/liblazyfree.so") && [[ $relocations != *lazyfree_* ]]
}

on_the_gpu() {
    if [[ $(nvidia-smi -L 2>/dev/null) != GPU* || ! -x $cuda/bin/nvcc ]]; then
        echo "SKIPPED gpu_heap, gpu_sharing and gpu_custatevec: they need an NVIDIA GPU and the CUDA toolkit"
        return
    fi
    "$cuda/bin/nvcc" -std=c++17 -arch=native -Werror all-warnings -I "$include" -o "$build/gpu_heap" \
        tests/c/gpu_heap.cu -L "$build" -llazyfree -Xlinker -rpath,"$build"
    cases "$build/gpu_heap"
    compile gpu_sharing -isystem "$cuda/include" -L "$cuda/lib64/stubs" -lcuda
    cases "$build/gpu_sharing"
    if [[ -z ${CUSTATEVEC_ROOT:-} ]]; then
        echo "SKIPPED gpu_custatevec: set CUSTATEVEC_ROOT"
        return
    fi
    # cuStateVec's own needs, such as cuBLAS, are left for the loader to find.
    compile gpu_custatevec -isystem "$cuda/include" -isystem "$CUSTATEVEC_ROOT/include" -L "$cuda/lib64" \
        -lcudart "$CUSTATEVEC_ROOT/lib/libcustatevec.so.1" -lm -Wl,--allow-shlib-undefined
    cases env LD_LIBRARY_PATH="$CUSTATEVEC_ROOT/lib:$cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        "$build/gpu_custatevec"
}

if [[ -z ${LAZYFREE_LIBRARY:-} ]]; then
    cargo build --quiet --release --locked --package lazyfree-ffi
    LAZYFREE_LIBRARY=${CARGO_TARGET_DIR:-target}/release/liblazyfree_ffi.so
fi
tests/driver/build.sh "$build/driver"
cp "$LAZYFREE_LIBRARY" "$build/liblazyfree.so"
cp "$LAZYFREE_LIBRARY" "$build/other-copy.so"
FOLDER=examples/src/main/c compile example
compile pool -pthread
compile arguments
compile spilling -pthread
compile two_copies -ldl -pthread
compile default_pool -ldl
compile sharing -ldl
compile captures -ldl
compile idle -ldl
compile addresses
compile host_pages -ldl

one_case the_header_is_strict_c99
one_case the_library_exports_what_the_header_declares
one_case the_library_looks_up_none_of_its_own_exports
one_case the_example_runs_and_logs_nothing
one_case the_log_goes_to_stderr_when_asked
one_case repeated_failures_are_summarised_by_the_end_of_the_process
cases "$build/pool"
cases "$build/arguments"
cases "$build/spilling"
cases "$build/addresses"
cases "$build/two_copies" "$build/other-copy.so"
cases env LD_LIBRARY_PATH="$build/driver" STAND_IN_GPUS=pooled "$build/default_pool"
cases env LD_LIBRARY_PATH="$build/driver" "$build/sharing"
cases env LD_LIBRARY_PATH="$build/driver" "$build/captures"
cases env LD_LIBRARY_PATH="$build/driver" "$build/idle"
cases env LD_LIBRARY_PATH="$build/driver" "$build/host_pages"
on_the_gpu

echo "c: $passed passed, $failed failed"
((failed == 0))
