#!/usr/bin/env bash
# Runs the GPU scenarios and the stress test without Gradle, then shows that the stress test fails
# when the wait between streams is taken out.
#
# Needs nvcc, and `./dev gradle :gpu:bundle` run before.
#   JAVA       the java to use
#   CLASSPATH  comes first, for another build of JCuda
#   BUNDLE     the folder of the tests' jars, if it was moved
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
classpath="${CLASSPATH:+$CLASSPATH:}${BUNDLE:-$here/build/bundle}/*"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0

# The classes are named, because a trimmed Java runtime may be unable to search a jar for them.
classes=()
for source in "$here"/src/test/java/io/lazyfree/gpu/*Test.java; do
    classes+=(--select-class "io.lazyfree.gpu.$(basename "$source" .java)")
done
"${JAVA:-java}" -cp "$classpath" org.junit.platform.console.ConsoleLauncher execute \
    "${classes[@]}" --disable-banner --disable-ansi-colors --details-theme ascii || status=1

echo "Stress test:"
"${JAVA:-java}" -cp "$classpath" io.lazyfree.gpu.Stress 100000000 || status=1
"${JAVA:-java}" -DpeerAccess=true -cp "$classpath" io.lazyfree.gpu.Stress 10000000 || status=1
"${JAVA:-java}" -Doverflow=true -cp "$classpath" io.lazyfree.gpu.Stress 1000000 || status=1

# lazyfree opens libcuda.so before libcuda.so.1, and finds this stand-in. Every other entry point comes
# from the real driver that it links to, and JCuda, which names libcuda.so.1, is not affected.
echo 'int cuStreamWaitEvent(void) { return 0; }' > "$work/no_wait.c"
driver=$(python3 -c 'import ctypes; ctypes.CDLL("libcuda.so.1")
print(next(line.split()[-1] for line in open("/proc/self/maps") if "libcuda.so" in line))')
cc -shared -fPIC "$work/no_wait.c" -Wl,--no-as-needed "$driver" -o "$work/libcuda.so"
echo "Stress test without the wait between streams, which must find wrong bytes:"
LD_LIBRARY_PATH="$work:${LD_LIBRARY_PATH:-}" "${JAVA:-java}" -cp "$classpath" io.lazyfree.gpu.Stress 1000000 |
    tee "$work/log" || true
grep -Eq ' [1-9][0-9]* wrong words' "$work/log" || status=1
exit "$status"
