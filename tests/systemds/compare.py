#!/usr/bin/env python3
"""Runs SystemDS with and without the agent on one GPU, and compares results, time and device memory.

Needs an otherwise idle GPU, and the Python package nvidia-ml-py.
"""

import argparse
import ctypes
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pynvml  # type: ignore[import-not-found, import-untyped, unused-ignore]

HERE = Path(__file__).resolve().parent
WORKLOADS = ["mlp_fixed", "mlp_ragged", "attention_ragged", "stepwise"]
ONCE = ["eager", "cache"]
MIB = 1 << 20
EAGER = {"sysds.gpu.eager.cudaFree": "true"}


@dataclass
class Case:
    """A script, and what it needs of SystemDS and of the agent."""

    name: str
    script: Path
    settings: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    agent_options: str = ""
    tolerance: float = 1e-9


@dataclass
class Run:
    """What one run printed, the most device memory in use beyond what was before, and how long it lived."""

    output: str
    peak_mib: int
    process_seconds: float

    def find(self, pattern: str) -> str:
        match = re.search(pattern, self.output)
        return match.group(1) if match else ""

    @property
    def result(self) -> str:
        return self.find(r"RESULT (\S+)")

    def agrees_with(self, other: "Run", tolerance: float) -> bool:
        return math.isclose(float(self.result or "nan"), float(other.result or "nan"), rel_tol=tolerance)

    @property
    def seconds(self) -> float:
        """SystemDS may start CUDA while it compiles or while it executes, so both count."""
        return float(self.find(r"Total elapsed time:\s+([\d.]+)") or "nan")

    @property
    def allocator_seconds(self) -> float:
        allocating = self.find(r"GPU mem alloc time.*:\s+([\d.]+)\(")
        freeing = self.find(r"GPU mem alloc time.*\) / ([\d.]+) /")
        return float(allocating or "nan") + float(freeing or "nan")

    @property
    def evictions(self) -> int:
        return int(self.find(r"GPU mem tx count.* / (\d+)\(\d+/\d+\)\.") or 0)


def small_cases() -> list[Case]:
    scripts = HERE / "scripts"
    lineage = ["-lineage", "reuse_full"]
    shadow = {"sysds.floating.point.precision": "single", "sysds.gpu.eviction.shadow.bufferSize": "0.2"}
    return [
        Case("eviction", scripts / "eviction.dml", agent_options="limit=160m,poison=true"),
        Case("eviction, single", scripts / "eviction.dml", shadow, [], "limit=100m,poison=true", 1e-4),
        Case("sparse", scripts / "sparse.dml"),
        Case("empty sparse", scripts / "empty_sparse.dml"),
        Case("empty sparse, eager", scripts / "empty_sparse.dml", EAGER),
        Case("lineage", scripts / "lineage.dml", flags=lineage),
        Case("lineage, tight", scripts / "lineage.dml", flags=lineage, agent_options="limit=64m,poison=true"),
        Case("eager setting", scripts / "ragged.dml", EAGER),
        Case("unified memory", scripts / "ragged.dml", {"sysds.gpu.memory.allocator": "unified_memory"}),
    ]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        pynvml.nvmlInit()
        self.arguments = arguments
        self.gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.failures: list[str] = []

    def used(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self.gpu).used)

    def run(self, case: Case, mode: str) -> Run:
        """The mode is stock, eager, cpu, earlier, or one of the agent's: pool or cache."""
        settings = case.settings | (EAGER if mode == "eager" else {})
        command = ["-Xmx16g", "--add-modules", "jdk.incubator.vector"]
        if mode in ("pool", "cache"):
            command.append(f"-javaagent:{self.arguments.agent.resolve()}=mode={mode},{case.agent_options}")
        elif mode == "earlier":
            command.append(f"-javaagent:{self.arguments.earlier_agent.resolve()}")
        command += ["-cp", self.arguments.classpath, "org.apache.sysds.api.DMLScript", "-f", str(case.script)]
        command += ["-exec", "singlenode", "-stats", "-config", "config.xml", *case.flags]
        command += [] if mode == "cpu" else ["-gpu", "force"]
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
            entries = "".join(f"<{key}>{value}</{key}>" for key, value in settings.items())
            Path(folder, "config.xml").write_text(f"<root>{entries}</root>")
            # JCuda unpacks its libraries under fixed names, and JVMs that share them crash each other.
            command = [self.arguments.java, f"-Djava.io.tmpdir={folder}", *command]
            before = peak = self.used()
            start = time.monotonic()
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
            while process.poll() is None:
                peak = max(peak, self.used())
                if time.monotonic() > start + self.arguments.timeout:
                    process.kill()
                time.sleep(0.02)
            log.seek(0)
            run = Run(log.read(), (peak - before) // MIB, time.monotonic() - start)
        if self.arguments.log:
            with self.arguments.log.open("a") as out:
                out.write(f"=== {case.name}, {mode}\n{run.output[-20000:]}\n")
        return run

    def expect(self, holds: bool, what: str) -> None:
        if not holds:
            self.failures.append(what)

    def warm_up(self) -> None:
        """The driver compiles SystemDS's kernels once, with and without the repairs, and then keeps them."""
        for mode in ("stock", "pool"):
            self.run(Case("warm-up", HERE / "scripts" / "ragged.dml"), mode)

    def time_workloads(self, title: str, names: list[str], repeats: dict[str, int]) -> None:
        print(f"\n{title}")
        print("| Workload | Mode | Seconds (range) | Process, s | Allocator, s | Peak MiB | RESULT |")
        for name in names:
            case = Case(name, HERE.parents[1] / "benchmarks" / "workloads" / f"{name}.dml")
            runs: dict[str, list[Run]] = {mode: [] for mode in repeats}
            # Modes take turns, so that a drifting host treats them alike.
            for turn in range(max(repeats.values())):
                for mode in (mode for mode, count in repeats.items() if turn < count):
                    runs[mode].append(self.run(case, mode))
                if not runs["stock"][0].result:
                    sys.exit(f"stock SystemDS printed no RESULT for {name}:\n{runs['stock'][0].output}")
            for mode, series in runs.items():
                times = [run.seconds for run in series]
                allocator = statistics.median(run.allocator_seconds for run in series)
                peak = max(run.peak_mib for run in series)
                spread = f"{statistics.median(times):.3f} ({min(times):.3f}-{max(times):.3f})"
                process = statistics.median(run.process_seconds for run in series)
                cells = [name, mode, spread, f"{process:.2f}", f"{allocator:.3f}", peak, series[0].result]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
                same = all(run.agrees_with(runs["stock"][0], case.tolerance) for run in series)
                self.expect(same, f"{name} in mode {mode} printed another RESULT than stock")

    def check_small_scripts(self) -> None:
        print("\nSmall scripts\n| Script | CPU | Stock | Pool | Cache | Evictions: pool, cache |")
        modes = ["cpu", "stock", "pool", "cache"]
        with ThreadPoolExecutor(8) as threads:
            started = [
                (case, [threads.submit(self.run, case, mode) for mode in modes]) for case in small_cases()
            ]
            for case, futures in started:
                cpu, _, pool, cache = runs = [future.result() for future in futures]
                results = " | ".join(run.result or "failed" for run in runs)
                print(f"| {case.name} | {results} | {pool.evictions}, {cache.evictions} |", flush=True)
                agree = pool.agrees_with(cpu, case.tolerance) and cache.agrees_with(cpu, case.tolerance)
                self.expect(agree, f"{case.name} printed another RESULT than the CPU")
                if case.name == "lineage":
                    self.expect(bool(pool.find(r"LinCache GPU \(Hit.*:\s+([1-9])")), "lineage reused nothing")
                if case.name == "eviction":
                    self.expect(pool.evictions > 0 and cache.evictions > 0, "nothing was evicted")


@contextmanager
def all_but(free_bytes: int) -> Iterator[None]:
    """Holds the rest of the device in one plain allocation."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, address, free, total = (ctypes.c_uint64() for _ in range(4))

    def call(function: str, *arguments: object) -> None:
        if code := getattr(cuda, function)(*arguments):
            sys.exit(f"{function} failed with code {code}")

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_uint64(free.value - free_bytes))
    try:
        yield
    finally:
        call("cuDevicePrimaryCtxRelease_v2", 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classpath", required=True, help="SystemDS and its libraries, as absolute paths")
    parser.add_argument("--java", default="java")
    parser.add_argument("--agent", type=Path, default=HERE.parent.parent / "build/dist/lazyfree-systemds.jar")
    parser.add_argument("--earlier-agent", type=Path, help="another build of the agent, to time beside it")
    parser.add_argument("--repeats", type=int, default=5, help="runs of stock and of each agent")
    parser.add_argument("--parts", nargs="+", choices=["small", "workloads", "pressure"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--timeout", type=int, default=60, help="seconds for one run")
    parser.add_argument("--log", type=Path, help="a file for the output of every run")
    parser.add_argument("--once", nargs="*", choices=ONCE, default=ONCE, help="modes to time once")
    arguments = parser.parse_args()
    parts = arguments.parts or ["small", "workloads", "pressure"]

    bench = Bench(arguments)
    print(f"{pynvml.nvmlDeviceGetName(bench.gpu)}, driver {pynvml.nvmlSystemGetDriverVersion()}")
    bench.warm_up()
    timed = {"stock": arguments.repeats, "pool": arguments.repeats}
    if arguments.earlier_agent:
        timed["earlier"] = arguments.repeats
    if "small" in parts:
        bench.check_small_scripts()
    if "workloads" in parts:
        bench.time_workloads(
            "The whole device", arguments.workloads, timed | dict.fromkeys(arguments.once, 1)
        )
    if "pressure" in parts:
        with all_but(2048 * MIB):
            bench.time_workloads(
                "2 GiB free", [name for name in arguments.workloads if "ragged" in name], timed
            )
    print("\n".join(bench.failures) or "\nEvery RESULT agrees.")
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
