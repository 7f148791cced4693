#!/usr/bin/env bash
# Builds what is shipped, and tests those very files. Arguments choose among the checks below; without any, all run.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh
# shellcheck source=scripts/suites.sh
source scripts/suites.sh

readonly CHECKS=(java c cuda api consumers platforms unsafe)

# Every Java test runs on the default JDK, and the core's on the oldest and newest supported ones too.
# With the task dist among them, Gradle gives the tests the jars that it ships.
check_java() {
    local tasks=(dist) homes='' release home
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
    test_java "-Dorg.gradle.java.installations.paths=$homes" "${tasks[@]}"
}

check_c() {
    test_c build/dist/liblazyfree.so
}

# Nothing else compiles these without a GPU. The programs that need RMM, PyTorch or cuStateVec are left out.
check_cuda() {
    local cuda strict=(-Wall -Wextra -Werror -fsyntax-only -I build/dist/include)
    if [[ $(uname) != Linux ]] || ! command -v g++ >/dev/null || ! cuda=$(find_cuda); then
        skip "compiling the GPU programs" "that needs Linux, g++, and Python 3 with its venv module"
        return
    fi
    git ls-files -z '*.cu' | xargs -0 -n 1 -P "$(nproc)" "$cuda/bin/nvcc" -std=c++17 -arch=sm_90 --extended-lambda \
        -Werror all-warnings -I build/dist/include --compile -o /dev/null
    cc -std=c11 "${strict[@]}" -isystem "$cuda/include" tests/c/gpu_sharing.c
    g++ -std=c++20 "${strict[@]}" -isystem "$cuda/include" benchmarks/peers/{async,lazyfree,rounds}.cpp
}

check_api() {
    if git cat-file -e "$(sed -n 's/^latestRelease=//p' gradle.properties)" 2>/dev/null; then
        run_gradle --parallel dist checkRelease
    else
        skip "comparing the jars with the release's" "it needs a clone with its history"
    fi
}

check_consumers() {
    tests/consumers/run.sh
}

# Runs the core's tests on PLATFORM, if its EMULATOR is there.
check_platform() {
    if [[ $(uname -sm) == "Linux x86_64" ]] && command -v "$2" >/dev/null; then
        scripts/test-on.sh "$1"
    else
        skip "the core's tests on $1" "they need an x86-64 Linux host with $2"
    fi
}

check_platforms() {
    check_platform linux-aarch64 qemu-aarch64
    check_platform windows-x86_64 wine
}

check_unsafe() {
    if command -v rustup >/dev/null; then
        scripts/check-unsafe.sh
    else
        skip "Miri and the address sanitizer" "they come with nightly Rust, which needs rustup"
    fi
}

(($#)) || set -- "${CHECKS[@]}"
for check in "$@"; do
    [[ " ${CHECKS[*]} " == *" $check "* ]] || fail "no check is named $check; they are ${CHECKS[*]}"
done
run_gradle --quiet --parallel dist
for check in "$@"; do
    echo "check-release: $check"
    "check_$check"
done
finish
