#!/usr/bin/env bash
# Usage: build.sh OUTPUT JAVA_HOME. Compiles the stand-ins for the driver and for two generations of libtorch.
set -euo pipefail
cd "$(dirname "$0")"
readonly output=$1 jdk=$2

library() {
    mkdir -p "$(dirname "$output/$1")"
    g++ -std=c++17 -Wall -Wextra -Werror -shared -fPIC -I"$jdk/include" -I"$jdk/include/linux" \
        -Wl,-soname,"$(basename "$1")",-rpath,"$output",--no-as-needed -o "$output/$1" "${@:2}"
}

../../../../../tests/driver/build.sh "$output"
library libtorch_cpu.so cpu.cpp
needs=("$output/libtorch_cpu.so" "$output/libcuda.so.1")
library older/libtorch_cuda.so cuda.cpp "${needs[@]}"
library newer/libtorch_cuda.so cuda.cpp -DNEWER "${needs[@]}"
library old-abi/libtorch_cpu.so cpu.cpp -D_GLIBCXX_USE_CXX11_ABI=0
library incomplete/libtorch_cuda.so cpu.cpp
