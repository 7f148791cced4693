#!/usr/bin/env bash
# Usage: build.sh OUTPUT JAVA_HOME. Compiles the stand-in driver, and libraries of several names that call it.
set -euo pipefail
cd "$(dirname "$0")"
readonly output=$1 jdk=$2 flags=(-std=c++17 -Wall -Wextra -Werror -shared -fPIC)

../../../../../tests/driver/build.sh "$output"
g++ "${flags[@]}" -I"$jdk/include" -I"$jdk/include/linux" -o "$output/libharness.so" harness.cpp -ldl -pthread
g++ "${flags[@]}" -o "$output/libfirst.so" library.cpp
for name in libsecond-1.2.so libnccl.so.2 libxgboost4j8812345.so libcudart.so.13; do
    cp "$output/libfirst.so" "$output/$name"
done
g++ "${flags[@]}" -DLINKED -o "$output/liblinked.so" library.cpp -L"$output" -lcuda
