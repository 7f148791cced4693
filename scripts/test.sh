#!/usr/bin/env bash
# Runs every suite, and ends with what was skipped for want of a tool.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

SKIPPED_LIST=$(mktemp)
export SKIPPED_LIST
trap 'rm -f "$SKIPPED_LIST"' EXIT

# Every Java test runs on the default JDK, and the core's on the oldest and newest supported ones too.
test_java() {
    local tasks=(test) homes='' release home project
    for release in 17 25; do
        if [[ $release == "$(default_jdk_release)" ]]; then
            continue
        elif home=$(find_jdk "$release"); then
            tasks+=(":lazyfree:testOnJdk$release")
            homes+=$home,
        else
            skip "the core's tests on JDK $release" "none was found, nor could conda fetch one"
        fi
    done
    if [[ $(uname) != Linux ]] || ! command -v g++ >/dev/null; then
        skip "the tests of the agent and the PyTorch and ONNX Runtime add-ons" "their stand-ins need Linux and g++"
        for project in agent onnxruntime pytorch; do
            tasks+=(--exclude-task ":lazyfree-$project:test")
        done
    fi
    if ! can_fetch_systemds; then
        skip "the agents' tests, the comparison with the release, and compiling the benchmarks" \
            "fetching SystemDS takes Python 3 with its venv module"
        for project in lazyfree-agent lazyfree-systemds systemds compatibility benchmarks; do
            tasks+=(--exclude-task ":$project:test")
        done
    elif git cat-file -e "$(sed -n 's/^latestRelease=//p' gradle.properties)" 2>/dev/null; then
        tasks+=(checkRelease)
    else
        skip "comparing the jars with the release's" "it needs a clone with its history"
    fi
    run_gradle --parallel "-Dorg.gradle.java.installations.paths=$homes" "${tasks[@]}"
}

test_c() {
    if [[ $(uname) == Linux ]]; then
        run_gradle --quiet :lazyfree:nativeLibrary
        LAZYFREE_LIBRARY=java/core/build/native/liblazyfree.so tests/c/run.sh
        cc -std=c11 -Werror -I rust/lazyfree-ffi/include -o build/c/released tests/compatibility/released.c \
            -L java/core/build/native -llazyfree
    else
        skip "the C tests" "they need Linux"
    fi
}

test_kernel_header() {
    if use_python_tools nvidia-cuda-nvrtc; then
        python tests/kernel-heap/compile_check.py
    else
        skip "compiling lazyfree.cuh" "NVRTC could not be installed, which takes Python 3 with its venv module"
    fi
}

# Gradle reads these as -P options, so the tests run on the library that is shipped, and build no other platform's.
export ORG_GRADLE_PROJECT_portable=true ORG_GRADLE_PROJECT_platforms=''
if [[ $(uname) != Linux ]] || ! use_zig; then
    skip "the library for glibc 2.17" \
        "it needs Linux and Python 3 with its venv module; plain cargo builds one for this machine instead"
    ORG_GRADLE_PROJECT_portable=false
fi

# Optimising the library as a whole keeps only one core busy, and so does compiling the crate's tests.
run_gradle --quiet :lazyfree:jar :lazyfree-pytorch:jar &
library=$!
status=0
cargo test --workspace --locked || status=$?
wait "$library"
((status == 0)) || exit "$status"
test_java
test_c
test_kernel_header
tests/consumers/run.sh

echo "dev: every suite that ran has passed"
cat "$SKIPPED_LIST"
