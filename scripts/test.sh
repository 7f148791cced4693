#!/usr/bin/env bash
# Runs the Rust, Java and C tests on libraries that build quickly, and ends with what was skipped for want of a tool.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh
# shellcheck source=scripts/suites.sh
source scripts/suites.sh

test_kernel_header() {
    if use_python_tools nvidia-cuda-nvrtc; then
        python tests/kernel-heap/compile_check.py
    else
        skip "compiling lazyfree.cuh" "NVRTC could not be installed, which takes Python 3 with its venv module"
    fi
}

# Gradle spends much of its start on one core, or on downloads.
run_gradle --quiet -Pquick :lazyfree:testClasses &
gradle=$!
status=0
cargo test --workspace --locked || status=$?
wait "$gradle"
((status == 0)) || exit "$status"
test_java -Pquick :lazyfree:nativeLibrary
test_c java/core/build/native/liblazyfree.so
test_kernel_header
finish
