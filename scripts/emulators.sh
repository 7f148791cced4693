# shellcheck shell=bash
# Sets up another platform on an x86-64 Linux host. Sourced after tools.sh.
#
# Each function sets RUNNER, which runs the platform's programs, JAVA, the command that starts its JVM, DRIVE, what
# comes before an absolute path there, and SEPARATOR, that of a class path.
# shellcheck disable=SC2034

readonly AARCH64_ROOT=$TOOLS/aarch64

# Unpacks Debian's JDK and the libraries that it needs. apt gets folders of its own, so nothing is installed.
fetch_aarch64_jdk() (
    command -v apt-get >/dev/null || fail "the JDK for AArch64 is fetched with Debian's apt-get, which is missing"
    echo "dev: installing a JDK for AArch64" >&2
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit
    mkdir -p lists/partial root
    touch status
    apt=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$scratch" -o Dir::State::status="$scratch/status" -o Dir::Cache="$scratch")
    apt-get "${apt[@]}" update
    jdk=$(apt-cache "${apt[@]}" depends default-jre-headless | grep -o -m 1 'openjdk-[0-9]*') ||
        fail "apt's sources have no JDK for arm64"
    apt-get "${apt[@]}" download "$jdk"-{jre,jdk}-headless libc6 libgcc-s1 libstdc++6 zlib1g
    find . -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} root ';'
    [[ -d root/lib ]] || ln -s usr/lib root/lib
    find root -type l -lname '/*' | while read -r link; do
        ln -sfnr "root$(readlink "$link")" "$link"
    done
    ln -sr root/usr/lib/jvm/java-"${jdk#*-}"-openjdk-arm64 root/jdk

    # The tests start JVMs, and compile C. The host's kernel runs no AArch64 program, the JDK's jspawnhelper included.
    mv root/jdk/bin/java{,.aarch64}
    mkdir root/host
    cat >root/jdk/bin/java <<'SCRIPT'
#!/bin/sh
exec qemu-aarch64 "$0.aarch64" -Djdk.lang.Process.launchMechanism=FORK "$@"
SCRIPT
    cat >root/host/cc <<'SCRIPT'
#!/bin/sh
exec python3 -m ziglang cc -target aarch64-linux-gnu -O1 "$@"
SCRIPT
    chmod +x root/jdk/bin/java root/host/cc
    mv root "$AARCH64_ROOT"
)

use_qemu() {
    command -v qemu-aarch64 >/dev/null || fail "qemu-aarch64 is missing: install Debian's package qemu-user"
    [[ -d $AARCH64_ROOT ]] || fetch_aarch64_jdk
    # Grace hosts have pages of this size.
    export QEMU_LD_PREFIX=$AARCH64_ROOT QEMU_PAGESIZE=${QEMU_PAGESIZE:-65536}
    # A processor without SVE. With it and such pages, qemu 7.2 faults when memcpy reads the dynamic linker's heap.
    export QEMU_CPU=${QEMU_CPU:-neoverse-n1}
    RUNNER=qemu-aarch64 DRIVE='' SEPARATOR=:
    JAVA=(env "PATH=$AARCH64_ROOT/host:$PATH" "$AARCH64_ROOT/jdk/bin/java" -Dcore.emulator=qemu)
}

use_wine() {
    command -v wine >/dev/null || fail "wine is missing: install Debian's packages wine and wine64"
    local java=$TOOLS/windows-jdk/Library/lib/jvm/bin/java.exe built=$ROOT/build/windows
    [[ -f $java ]] || CONDA_SUBDIR=win-64 install_from_conda windows-jdk openjdk=17 ||
        fail "the JDK for Windows is fetched with micromamba or conda, which is missing or has failed"
    # Without the overrides, Wine would offer to download .NET and a browser.
    export WINEPREFIX=$TOOLS/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=
    # No program under Wine can wait for the host's compiler, so the tests cannot build these themselves.
    local cc=(python3 -m ziglang cc -target x86_64-windows-gnu -O1 -shared)
    mkdir -p "$built"
    "${cc[@]}" -o "$built/nvcuda.dll" tests/driver/driver.c
    "${cc[@]}" -o "$built/bcryptprimitives.dll" java/core/src/test/c/wine_random.c
    RUNNER=wine DRIVE=Z: SEPARATOR=';'
    export WINEPATH=$DRIVE$built
    JAVA=(wine "$java" -Dcore.emulator=wine "-Dfake.driver=$DRIVE$built/nvcuda.dll")
}
