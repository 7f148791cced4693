#!/usr/bin/env bash
# Builds the kernel heap's GPU programs with nvcc and runs them.
# Usage: run.sh [stress] [memcheck] [bench]    (all three by default)
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$here/../..
build=$root/build/kernel-heap

steps=("$@")
[[ $# -gt 0 ]] || steps=(stress memcheck bench)
for step in "${steps[@]}"; do
  if [[ ! $step =~ ^(stress|memcheck|bench)$ ]]; then
    echo "usage: $0 [stress] [memcheck] [bench]" >&2
    exit 2
  fi
done

if [[ $(nvidia-smi -L 2>/dev/null) != GPU* ]]; then
  echo "kernel heap: SKIPPED, no NVIDIA GPU found"
  exit 0
fi

compile() {
  nvcc -std=c++17 -O2 -arch=native -lineinfo --extended-lambda -Werror all-warnings \
    -I "$root/rust/lazyfree-ffi/include" -o "$build/$1" "$here/$1.cu"
}

mkdir -p "$build"
compile stress &
stress_build=$!
compile bench
wait "$stress_build"

# The time limit turns a hang into a failure.
for step in "${steps[@]}"; do
  echo "== $step"
  case $step in
    memcheck) timeout 300 compute-sanitizer --tool memcheck --error-exitcode 1 "$build/stress" --small ;;
    *) timeout 300 "$build/$step" ;;
  esac
done
echo "kernel heap: passed ${steps[*]}"
