#!/usr/bin/env bash
# Usage: build.sh FOLDER. Compiles the stand-in driver there, under both names of the real one.
set -euo pipefail
mkdir -p "$1"
cc -std=c11 -Wall -Wextra -Werror -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1 -o "$1/libcuda.so.1" \
    "$(dirname "$0")/driver.c"
ln -sf libcuda.so.1 "$1/libcuda.so"
