"""Times three GPT-2 jobs on each allocator: gpt2.py [JOB...] [ALLOCATOR...]

Each measurement has a process of its own, and they take turns on GPU 0. The model is built from its
configuration with a fixed seed. Memory is the most that the device had in use after any step.
TURNS may name the file that is locked for a turn, so that other programs can take one too.
"""

import fcntl
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from adapter import FRUGAL, Pool

# What PYTORCH_CUDA_ALLOC_CONF holds for each.
ALLOCATORS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
    "lazyfree": "",
    "frugal": "",
}
POOL_FLAGS = {"lazyfree": 0, "frugal": FRUGAL}
LOSS_TOLERANCE = 1e-3


class Jobs:
    """Each job yields its result so far after every step."""

    def __init__(self) -> None:
        import torch  # type: ignore[import-not-found, unused-ignore]
        import transformers  # type: ignore[import-not-found, unused-ignore]

        # Many of these processes start together.
        torch.set_num_threads(1)
        # cuDNN's attention plans anew for each length, which would hide the allocator's share of the time.
        torch.backends.cuda.enable_cudnn_sdp(False)
        torch.manual_seed(0)
        self.torch = torch
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        self.model.loss_type = "ForCausalLM"

    def tokens(self, batch: int, length: int) -> Any:
        return self.torch.randint(self.model.config.vocab_size, (batch, length), device="cuda")

    def train(self, batch: int, lengths: list[int]) -> Iterator[Any]:
        optimiser = self.torch.optim.AdamW(self.model.train().parameters(), lr=1e-4)
        for length in lengths:
            tokens = self.tokens(batch, length)
            with self.torch.autocast("cuda", dtype=self.torch.bfloat16):
                loss = self.model(tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            yield loss.detach()

    def decode(self, batch: int, steps: int) -> Iterator[Any]:
        tokens, cache, checksum = self.tokens(batch, 256), None, 0
        self.model.eval().requires_grad_(False)
        for _ in range(steps):
            output = self.model(tokens, past_key_values=cache, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.past_key_values
            checksum = (checksum * 31 + tokens.sum()) % 1_000_003
            yield checksum

    def measure(self, job: str, allocator: str) -> dict[str, Any]:
        if allocator in POOL_FLAGS:
            Pool(flags=POOL_FLAGS[allocator]).install()
        cuda = self.torch.cuda
        self.model.cuda()
        # One small round loads the kernels. The allocator's growth is part of the time.
        list(self.decode(1, 2) if job == "decoding" else self.train(1, [64]))
        cuda.synchronize()
        start, most = time.perf_counter(), 0
        for result in JOBS[job](self):
            free, total = cuda.mem_get_info()
            most, last = max(most, total - free), result
        cuda.synchronize()
        return {"seconds": time.perf_counter() - start, "mib": most >> 20, "result": last.item()}


JOBS: dict[str, Callable[[Jobs], Iterator[Any]]] = {
    "ragged": lambda jobs: jobs.train(16, random.Random(0).choices(range(64, 1025), k=40)),
    "rising": lambda jobs: jobs.train(16, [64 + 24 * step for step in range(40)]),
    "decoding": lambda jobs: jobs.decode(128, 200),
}


def work(job: str, allocator: str, turns: str) -> None:
    jobs = Jobs()
    # The turn lasts until the process has gone, and its memory with it.
    fcntl.flock(os.open(turns, os.O_RDONLY), fcntl.LOCK_EX)
    print(json.dumps(jobs.measure(job, allocator)), flush=True)
    os._exit(0)


def compare(jobs: list[str], allocators: list[str]) -> bool:
    with tempfile.NamedTemporaryFile() as turns:
        workers = {
            (job, allocator): subprocess.Popen(
                [sys.executable, __file__, "--worker", job, allocator, os.environ.get("TURNS", turns.name)],
                env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]},
                stdout=subprocess.PIPE,
            )
            for job in jobs
            for allocator in allocators
        }
        agreed, first = True, dict[str, float]()
        for (job, allocator), worker in workers.items():
            output = worker.communicate()[0]
            same, figures = False, "FAILED"
            if worker.returncode == 0:
                row = json.loads(output)
                same = abs(row["result"] - first.setdefault(job, row["result"])) <= LOSS_TOLERANCE
                figures = f"{row['seconds']:6.2f} s {row['mib']:7,} MiB  result {row['result']:.4f}"
            print(f"{job:9}{allocator:11}{figures}{'' if same else '  DIFFERS'}", flush=True)
            agreed &= same
        return agreed


def chosen(names: list[str]) -> list[str]:
    return [name for name in names if name in sys.argv] or names


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        work(*sys.argv[2:])
    elif not set(sys.argv[1:]) <= {*JOBS, *ALLOCATORS}:
        sys.exit(f"the jobs are {', '.join(JOBS)}, and the allocators {', '.join(ALLOCATORS)}")
    else:
        sys.exit(not compare(chosen(list(JOBS)), chosen(list(ALLOCATORS))))
