# shellcheck shell=bash
# Finds or fetches the tools that ./dev runs. Sourced from the project's root.

readonly GRADLE_VERSION=9.3.1
readonly GLIBC_VERSION=2.17
readonly ROOT=$PWD
readonly TOOLS="${LAZYFREE_TOOLS:-$ROOT/.tools}"

fail() {
    echo "dev: $*" >&2
    exit 1
}

# Reports that WHAT cannot run because of WHY. CI must run everything, so there it is a failure.
skip() {
    [[ ${CI:-} != true ]] || fail "CI=true, so $1 cannot be skipped: $2"
    echo "SKIPPED: $1: $2" | tee -a "${SKIPPED_LIST:-/dev/null}" >&2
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
        gradle=$ROOT/gradlew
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
    if [[ ! -x $TOOLS/python/bin/pip ]] && ! python3 -m venv "$TOOLS/python" >/dev/null 2>&1; then
        rm -rf "$TOOLS/python"
        install_from_conda python python=3.12 pip || return 1
    fi
    "$TOOLS/python/bin/pip" install --quiet --constraint "$ROOT/scripts/requirements.txt" "$@" || return 1
    PATH=$TOOLS/python/bin:$PATH
}

# Prints Rust's name for a platform of the jar.
rust_target() {
    case $1 in
        linux-x86_64 | linux-aarch64) echo "${1#linux-}-unknown-linux-gnu" ;;
        windows-x86_64) echo x86_64-pc-windows-gnu ;;
        *) fail "there is no platform $1; they are linux-x86_64, linux-aarch64 and windows-x86_64" ;;
    esac
}

# Like rust_target, with the oldest glibc that the library is to run on.
zig_target() {
    rust_target "$1" | sed "/linux/s/$/.$GLIBC_VERSION/"
}

use_rust_target() {
    [[ -d $(rustc --print target-libdir --target "$1") ]] || rustup target add "$1"
}

use_zig() {
    use_python_tools cargo-zigbuild ziglang
}

# Prints the folder with the bin/ and include/ of a CUDA toolkit that compiles without a GPU.
find_cuda() {
    use_python_tools nvidia-cuda-{cccl,crt,nvcc,runtime} nvidia-nvvm >&2 &&
        python -c 'import sysconfig; print(sysconfig.get_path("platlib") + "/nvidia/cu13")'
}

# Gradle fetches SystemDS, which its agent is compiled against, with pip.
can_fetch_systemds() {
    use_python_tools pip
}

use_maven() {
    command -v mvn >/dev/null && return
    [[ -x $TOOLS/maven/bin/mvn ]] || install_from_conda maven --no-deps maven=3.9 || return 1
    PATH=$TOOLS/maven/bin:$PATH
}

# Prints the feature release, such as 17, of the JDK that Gradle runs on.
default_jdk_release() {
    "${JAVA_HOME:+$JAVA_HOME/bin/}java" -XshowSettings:properties -version 2>&1 |
        sed -n 's/^ *java.specification.version = //p'
}

# Prints the home of a JDK of this feature release.
find_jdk() {
    local release=$1 home fetched=$TOOLS/jdk$1/lib/jvm
    for home in /usr/lib/jvm/* /Library/Java/JavaVirtualMachines/*/Contents/Home \
        ~/.sdkman/candidates/java/* "$fetched"; do
        if [[ -x $home/bin/javac ]] && grep -Eqs "^JAVA_VERSION=\"${release}[.\"]" "$home/release"; then
            echo "$home"
            return
        fi
    done
    install_from_conda "jdk$release" "openjdk=$release" && echo "$fetched"
}
