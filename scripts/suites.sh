# shellcheck shell=bash
# The suites that both test.sh and check-release.sh run. Sourced after tools.sh.

SKIPPED_LIST=$(mktemp)
export SKIPPED_LIST
trap 'rm -f "$SKIPPED_LIST"' EXIT

# Runs every Java test that this machine can. The arguments go to Gradle too.
test_java() {
    local without=() project
    if [[ $(uname) != Linux ]] || ! command -v g++ >/dev/null; then
        skip "the tests of the agent, the examples and the PyTorch and ONNX Runtime add-ons" "their stand-ins need Linux and g++"
        without+=(lazyfree-{agent,onnxruntime,pytorch} examples)
    fi
    if ! can_fetch_systemds; then
        skip "the tests of the agents, the benchmarks, the examples and the released names" \
            "fetching SystemDS takes Python 3 with its venv module"
        without+=(lazyfree-{agent,systemds} systemds compatibility benchmarks examples)
    fi
    for project in "${without[@]}"; do
        set -- "$@" --exclude-task ":$project:test"
    done
    run_gradle --parallel test "$@"
}

# Runs the C tests on this liblazyfree.so.
test_c() {
    if [[ $(uname) == Linux ]]; then
        LAZYFREE_LIBRARY=$1 tests/c/run.sh
        cc -std=c11 -Werror -I rust/lazyfree-ffi/include -o build/c/released tests/compatibility/released.c "$1"
    else
        skip "the C tests" "they need Linux"
    fi
}

finish() {
    echo "dev: every suite that ran has passed"
    cat "$SKIPPED_LIST"
}
