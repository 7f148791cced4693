"""Checks that real releases of libtorch have what the adapter looks for: symbols.py WHEEL...

Get a wheel with `pip download --no-deps torch==2.7.1`. Each has nearly 1 GB, so CI does not run this.
It needs nm.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "rust" / "lazyfree-pytorch" / "src"
LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so")
# The adapter takes these from the system's libstdc++.
STANDARD = ("_ZSt", "_ZNSt")


def needs() -> list[list[str]]:
    """The names on one line of the source are alternatives."""
    lines = (line for source in SOURCES.glob("*.rs") for line in source.read_text().splitlines())
    found = (re.findall(r'c"(_Z\w+)"', line) for line in lines)
    return [names for names in found if names and not names[0].startswith(STANDARD)]


def exports(wheel: str) -> set[str]:
    names: set[str] = set()
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        for library in LIBRARIES:
            file = archive.extract(f"torch/lib/{library}", folder)
            names.update(subprocess.check_output(["nm", "-D", "--defined-only", file], text=True).split())
    return names


def check(wheel: str) -> bool:
    exported, needed = exports(wheel), needs()
    missing = [names[0] for names in needed if exported.isdisjoint(names)]
    print(
        f"{Path(wheel).name}: has {len(needed) - len(missing)} of {len(needed)} symbols",
        *missing,
        sep="\n  lacks ",
    )
    return bool(needed) and not missing


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    results = [check(wheel) for wheel in sys.argv[1:]]
    sys.exit(not all(results))
