#!/usr/bin/env bash
# Measures lazyfree and its peers on one GPU, and prints the tables. With TRACES as its only argument, it also
# writes them to results/traces.md, and the chart to docs/chart.svg.
#
# Usage: compare.sh TRACES [--chart FILE.svg] [--alone] [--measures A,B] [--match REGEX]; --help explains them.
# Needs g++, the CUDA 13 toolkit, a python3 with PyTorch, and `./dev gradle dist :benchmarks:bundle` run before.
#   RMM_WHEELS  a folder with the wheels librmm-cu13 and rapids-logger; downloaded if unset
#   JAVA        the java to use
#   CLASSPATH   must hold JCuda's native jar
#   BUNDLE      the folder of the benchmark's jars, if it was moved
#   DIST        the folder of liblazyfree.so and include/, if it was moved
#   PROGRAMS    a folder that keeps the C++ programs between runs; delete one to have it compiled again
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
programs=${PROGRAMS:-$work}
mkdir -p "$programs"

# The programs find their libraries through links beside them, so they can be compiled on another machine.
link() {
    ln -sfn "$(realpath "$2")" "$programs/$1.home"
}

compilers=()
# compile PROGRAM 'LIBRARY FOLDERS' FLAGS...
compile() {
    [[ ! -x $programs/$1 ]] || return 0
    local folder flags=("${@:3}")
    for folder in $2 cuda.home/lib64; do
        flags+=("-L$programs/$folder" "-Wl,-rpath,\$ORIGIN/$folder")
    done
    g++ -O2 -DNDEBUG -std=c++20 -pthread -I"$programs/cuda.home/include" "$here/peers/$1.cpp" -o "$programs/$1" \
        "${flags[@]}" -lcudart &
    compilers+=($!)
}

compile_peers() {
    local wheel torch=$programs/torch.home
    link torch "$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')"
    compile async ''
    compile rounds ''
    compile torch torch.home/lib -I"$torch/include" -lc10 -lc10_cuda
    # libtorch_cuda registers the pinned cache as it loads. It finds its own dependencies then.
    compile torch_pinned torch.home/lib -I"$torch/include" -Wno-interference-size \
        -Wl,--no-as-needed,--allow-shlib-undefined -ltorch_cuda -ltorch_cpu -lc10 -lc10_cuda
    if [[ -z ${RMM_WHEELS:-} ]]; then
        RMM_WHEELS=$work
        python3 -m pip download --quiet --no-deps --dest "$work" 'librmm-cu13==26.10.*' 'rapids-logger==0.3.*'
    fi
    for wheel in "$RMM_WHEELS"/*.whl; do
        python3 -m zipfile --extract "$wheel" "$programs"
    done
    compile rmm 'librmm/lib64 rapids_logger/lib64' -I"$programs/librmm/include" -I"$programs/librmm/include/rapids" \
        -I"$programs/rapids_logger/include" -Wl,--disable-new-dtags -lrmm -lrapids_logger
}

link cuda "${CUDA_HOME:-/usr/local/cuda}"
link lazyfree "${DIST:-$here/../build/dist}"
compile lazyfree lazyfree.home -I"$programs/lazyfree.home/include" -llazyfree
[[ " $* " == *" --alone "* ]] || compile_peers
for compiler in "${compilers[@]}"; do
    wait "$compiler"
done
comparison=("${JAVA:-java}" -cp "${BUNDLE:-$here/build/bundle}/*:${CLASSPATH:-}" io.lazyfree.benchmarks.Comparison
    --programs "$programs" "$@")
if [[ $# == 1 && $1 != -* ]]; then
    # A run that fails leaves the earlier results as they are.
    "${comparison[@]}" --chart "$work/chart.svg" | tee "$work/traces.md"
    mv "$work/traces.md" "$here/results"
    mv "$work/chart.svg" "$here/../docs"
else
    "${comparison[@]}"
fi
