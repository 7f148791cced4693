#!/usr/bin/env bash
# Runs the core's tests on the simulated device, under an emulator of another platform: the crate's, and those of
# Java on the jar that is shipped. Arguments after the platform choose Java tests, as JUnit's console takes them.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh
# shellcheck source=scripts/emulators.sh
source scripts/emulators.sh

readonly platform=${1:-} bundle=$ROOT/java/core/build/bundle jar=$ROOT/build/dist/lazyfree.jar
[[ $platform == linux-aarch64 || $platform == windows-x86_64 ]] ||
    fail "usage: ./dev test-on linux-aarch64|windows-x86_64 [JUNIT_ARGUMENT...]"
shift
[[ $(uname -sm) == "Linux x86_64" ]] || fail "the emulators are set up for an x86-64 Linux host"
use_zig || fail "the linker, Zig, takes Python 3 with its venv module"
target=$(rust_target "$platform")
use_rust_target "$target" || fail "the Rust target $target is missing, and rustup could not add it"

if [[ $platform == linux-aarch64 ]]; then
    use_qemu
else
    use_wine
fi

if (($# == 0)); then
    # An emulator is slow, and the random programs are the same on every platform.
    export LAZYFREE_SEEDS=${LAZYFREE_SEEDS:-2}
    cargo-zigbuild test --locked --package lazyfree --lib --tests --target "$(zig_target "$platform")" \
        --target-dir "${CARGO_TARGET_DIR:-target}/portable" --config "target.$target.runner='$RUNNER'"
    set -- --select-package io.lazyfree
fi

run_gradle --quiet dist :lazyfree:bundle
jars=$(printf "$SEPARATOR$DRIVE%s" "$jar" "$bundle"/junit/*.jar)
cd java/core
"${JAVA[@]}" --enable-native-access=ALL-UNNAMED -Xmx1g -Dcore.portable=true "-Dcore.jar=$DRIVE$jar" \
    "-Dproject.root=$DRIVE$ROOT" -cp "$DRIVE$bundle/classes$jars" org.junit.platform.console.ConsoleLauncher \
    execute --disable-banner --disable-ansi-colors --details-theme ascii --fail-if-no-tests --exclude-tag jdk24 "$@"
