#!/usr/bin/env bash
# Usage: build.sh OUTPUT JAVA_HOME. Compiles the stand-ins for the driver and for ONNX Runtime's CUDA provider.
set -euo pipefail
cd "$(dirname "$0")"
readonly output=$1 jdk=$2

../../../../../tests/driver/build.sh "$output"
g++ -std=c++20 -Wall -Wextra -Werror -shared -fPIC -I"$jdk/include" -I"$jdk/include/linux" \
    -o "$output/libstand_in.so" stand_in.cpp -L"$output" -lcuda
