#!/usr/bin/env bash
# Replays a folder of traces through lazyfree and its peers on one GPU, passes one block round many streams,
# and prints the tables.
#
# Usage: compare.sh TRACES [CHART.svg]
# Needs g++, the CUDA 13 toolkit, a python3 with PyTorch, and `./dev gradle :benchmarks:bundle` run before.
#   RMM_WHEELS  a folder with the wheels librmm-cu13 and rapids-logger; downloaded if unset
#   JAVA        the java to use
#   CLASSPATH   must hold JCuda's native jar
#   BUNDLE      the folder of the benchmark's jars, if it was moved
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
traces=${1:?usage: compare.sh TRACES [CHART.svg]}
cuda=${CUDA_HOME:-/usr/local/cuda}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [[ -z ${RMM_WHEELS:-} ]]; then
    RMM_WHEELS=$work
    python3 -m pip download --quiet --no-deps --dest "$work" 'librmm-cu13==26.10.*' 'rapids-logger==0.3.*'
fi
for wheel in "$RMM_WHEELS"/*.whl; do
    python3 -m zipfile --extract "$wheel" "$work"
done
torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')

compile() {
    g++ -O2 -DNDEBUG -std=c++20 -pthread "$here/peers/$1.cpp" -o "$work/$1" "${@:2}" \
        -I"$cuda/include" -L"$cuda/lib64" -Wl,-rpath,"$cuda/lib64" -lcudart
}
compile async &
compile rounds &
compile torch -I"$torch/include" -L"$torch/lib" -Wl,-rpath,"$torch/lib" -lc10 -lc10_cuda &
compile rmm -I"$work/librmm/include" -I"$work/librmm/include/rapids" -I"$work/rapids_logger/include" \
    -L"$work/librmm/lib64" -L"$work/rapids_logger/lib64" \
    -Wl,--disable-new-dtags,-rpath,"$work/librmm/lib64:$work/rapids_logger/lib64" -lrmm -lrapids_logger &
for _ in async rounds torch rmm; do
    wait -n
done

run() {
    "${JAVA:-java}" -cp "${BUNDLE:-$here/build/bundle}/*:${CLASSPATH:-}" "io.lazyfree.benchmarks.$1" "${@:2}"
}
run Comparison "$traces" "$work" "${@:2}"
run Rounds "$work/rounds"
