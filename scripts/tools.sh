# shellcheck shell=bash
# Finds or fetches the tools that ./dev runs. Sourced from the project's root.

readonly GRADLE_VERSION=9.3.1
readonly TOOLS="${LAZYFREE_TOOLS:-$PWD/.tools}"

fail() {
    echo "dev: $*" >&2
    exit 1
}

require_toolchains() {
    command -v "${JAVA_HOME:+$JAVA_HOME/bin/}javac" >/dev/null || fail "no JDK found: install JDK 17 or later"
    command -v cargo >/dev/null || fail "no Rust found: install Rust 1.88 or later"
}

# Installs a conda-forge package under .tools/, if micromamba or conda is there to do it.
install_from_conda() {
    local name=$1 manager
    manager=$(command -v micromamba || command -v conda) || return 1
    shift
    echo "dev: installing $name" >&2
    "$manager" create --yes --quiet --prefix "$TOOLS/$name" --override-channels --channel conda-forge "$@" >&2
}

is_suitable_gradle() {
    "$1" --version 2>/dev/null | grep -Eq '^Gradle 9\.'
}

run_gradle() {
    local gradle=$TOOLS/gradle/bin/gradle
    if command -v gradle >/dev/null && is_suitable_gradle gradle; then
        gradle=gradle
    elif [[ ! -x $gradle ]] && ! install_from_conda gradle --no-deps "gradle=$GRADLE_VERSION"; then
        gradle=./gradlew
    fi
    "$gradle" "$@"
}

use_rust_linters() {
    if cargo clippy --version >/dev/null 2>&1 && cargo fmt --version >/dev/null 2>&1; then
        return
    fi
    if ! rustup component add clippy rustfmt; then
        [[ -x $TOOLS/rust/bin/cargo ]] || install_from_conda rust rust || fail "clippy and rustfmt are needed"
        PATH=$TOOLS/rust/bin:$PATH
    fi
}

# Puts a virtual environment with these packages, as pinned in scripts/requirements.txt, on the PATH.
use_python_tools() {
    if [[ ! -x $TOOLS/python/bin/pip ]]; then
        python3 -m venv "$TOOLS/python" || fail "Python 3 with its venv module is needed for: $*"
    fi
    "$TOOLS/python/bin/pip" install --quiet --constraint scripts/requirements.txt "$@"
    PATH=$TOOLS/python/bin:$PATH
}
