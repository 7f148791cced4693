#!/usr/bin/env bash
# Runs the scenarios for libtorch on GPU 0: those through Python, and those through DJL.
#
# Needs Python with PyTorch for CUDA, and `./dev gradle :pytorch:bundle` run before.
#   DJL_JNI  DJL's libdjl_torch.so, built for that PyTorch; without it, DJL's scenarios are skipped
#   JAVA     the java to use
#   BUNDLE   the folder of the jars and libraries, if it was moved
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export BUNDLE=${BUNDLE:-$here/build/bundle}
if ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    echo "SKIPPED: the scenarios for libtorch: there is no GPU"
    exit
fi
if [[ -z ${DJL_JNI:-} ]]; then
    echo "SKIPPED: the scenarios through DJL: set DJL_JNI"
    exec python3 "$here/scenarios.py"
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0

python3 "$here/scenarios.py" >"$work/python.log" 2>&1 &
python=$!

# DJL loads every library in the folder that it is given, and prefers a JNI library that it finds there.
torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
mkdir "$work/libtorch"
ln -s "$torch/lib/libtorch.so" "$work/libtorch"
cp "$DJL_JNI" "$work/libtorch/libdjl_torch.so"
python3 -W ignore "$here/export_transformer.py" "$work/transformer.pt"

declare -A jvms
for scenario in stock lazyfree exit; do
    DJL_OFFLINE=true PYTORCH_LIBRARY_PATH=$work/libtorch PYTORCH_FLAVOR=cu130 "${JAVA:-java}" -cp "$BUNDLE/*" \
        -Dslf4j.internal.verbosity=ERROR io.lazyfree.djl.Scenarios "$scenario" "$work" >"$work/$scenario.log" 2>&1 &
    jvms[$scenario]=$!
done
for scenario in stock lazyfree exit; do
    wait "${jvms[$scenario]}" || status=1
    sed "s/^/DJL, $scenario: /" "$work/$scenario.log"
done
if ! checksum=$(grep '^checksum' "$work/stock.log") || ! grep -qx "$checksum" "$work/lazyfree.log"; then
    echo "FAILED: the model's outputs differ between the allocators"
    status=1
fi

wait "$python" || status=1
cat "$work/python.log"
exit "$status"
