"""Compares allocators on the jobs of a script.

Each measurement has a process of its own, and they take turns on GPU 0.
TURNS may name the file that is locked for a turn, so that other programs can take one too.
"""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Protocol, TypedDict


class Measurement(TypedDict):
    seconds: float
    mib: int
    results: list[float]


class Measurable(Protocol):
    def measure(self, job: str, allocator: str) -> Measurement: ...


Agree = Callable[[float, float], bool]


def work(jobs: Measurable, job: str, allocator: str, turns: str) -> None:
    # The turn lasts until the process has gone, and its memory with it.
    fcntl.flock(os.open(turns, os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
    print(json.dumps(jobs.measure(job, allocator)), flush=True)
    os._exit(0)


def compare(jobs: list[str], allocators: dict[str, str], agree: Agree) -> bool:
    with tempfile.NamedTemporaryFile() as turns:
        workers = {
            (job, allocator): subprocess.Popen(
                [
                    sys.executable,
                    sys.argv[0],
                    "--worker",
                    job,
                    allocator,
                    os.environ.get("TURNS", turns.name),
                ],
                env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": configuration},
                stdout=subprocess.PIPE,
            )
            for job in jobs
            for allocator, configuration in allocators.items()
        }
        agreed, first = True, dict[str, list[float]]()
        for (job, allocator), worker in workers.items():
            output = worker.communicate()[0]
            same, figures = False, "FAILED"
            if worker.returncode == 0:
                row: Measurement = json.loads(output)
                results = row["results"]
                same = all(agree(a, b) for a, b in zip(results, first.setdefault(job, results), strict=True))
                figures = f"{row['seconds']:6.2f} s {row['mib']:7,} MiB  result {sum(results):.4f}"
            print(f"{job:9}{allocator:11}{figures}{'' if same else '  DIFFERS'}", flush=True)
            agreed &= same
        return agreed


def chosen(names: list[str]) -> list[str]:
    return [name for name in names if name in sys.argv] or names


def main(
    prepare: Callable[[], Measurable], jobs: list[str], allocators: dict[str, str], agree: Agree
) -> None:
    """`prepare` runs before a worker's turn. `allocators` has the PYTORCH_CUDA_ALLOC_CONF of each."""
    if sys.argv[1:2] == ["--worker"]:
        work(prepare(), *sys.argv[2:])
    elif not set(sys.argv[1:]) <= {*jobs, *allocators}:
        sys.exit(f"the jobs are {', '.join(jobs)}, and the allocators {', '.join(allocators)}")
    else:
        sys.exit(
            not compare(chosen(jobs), {name: allocators[name] for name in chosen(list(allocators))}, agree)
        )
