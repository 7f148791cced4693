"""Times three GPT-2 jobs on each allocator: gpt2.py [JOB...] [ALLOCATOR...]

The model is built from its configuration with a fixed seed. Memory is the most that the device had in use
after any step. turns.py runs the measurements.

`gpt2.py overflow` trains twice instead: with no limit, and with overflow under a limit a tenth below
the first run's peak of live bytes. It fails if the losses differ, or if nothing overflowed.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import turns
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
OVERFLOW_BYTES = 32 << 30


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

    def measure(self, job: str, allocator: str) -> turns.Measurement:
        if allocator in POOL_FLAGS:
            Pool(flags=POOL_FLAGS[allocator]).install()
        return self.run(JOBS[job], is_decoding=job == "decoding")

    def run(self, job: Callable[["Jobs"], Iterator[Any]], is_decoding: bool) -> turns.Measurement:
        cuda = self.torch.cuda
        self.model.cuda()
        # One small round loads the kernels. The allocator's growth is part of the time.
        list(self.decode(1, 2) if is_decoding else self.train(1, [64]))
        cuda.synchronize()
        start, most = time.perf_counter(), 0
        for result in job(self):
            free, total = cuda.mem_get_info()
            most, last = max(most, total - free), result
        cuda.synchronize()
        return {"seconds": time.perf_counter() - start, "mib": most >> 20, "results": [last.item()]}


JOBS: dict[str, Callable[[Jobs], Iterator[Any]]] = {
    "ragged": lambda jobs: jobs.train(16, random.Random(0).choices(range(64, 1025), k=40)),
    "rising": lambda jobs: jobs.train(16, [64 + 24 * step for step in range(40)]),
    "decoding": lambda jobs: jobs.decode(128, 200),
}


def agree(result: float, expected: float) -> bool:
    return abs(result - expected) <= LOSS_TOLERANCE


def train_under_limit() -> None:
    """Reads the limit once the model is built, so that two such processes can start together."""
    jobs, limit = Jobs(), int(input())
    pool = Pool(limit_bytes=limit, overflow_bytes=OVERFLOW_BYTES if limit else 0)
    pool.install()
    # Every step reaches the peak, so every step overflows.
    row = jobs.run(lambda jobs: jobs.train(16, [512] * 20), is_decoding=False)
    print(json.dumps([row["seconds"], row["results"][0], pool.peak_live_bytes(), pool.peak_host_bytes()]))


def compare_overflow() -> bool:
    command = [sys.executable, sys.argv[0], "--under-limit"]
    workers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    limit, losses = 0, []
    for worker in workers:
        seconds, loss, peak, on_host = json.loads(worker.communicate(b"%d\n" % limit)[0])
        setting = f"limit {limit >> 20:,} MiB" if limit else "no limit"
        figures = f"{seconds:6.2f} s, peak {peak >> 20:,} MiB live and {on_host >> 20:,} on the host"
        print(f"{setting:18}{figures}, loss {loss:.4f}", flush=True)
        limit = peak * 9 // 10
        losses.append(loss)
    return agree(*losses) and on_host > 0


if __name__ == "__main__":
    if sys.argv[1:] == ["--under-limit"]:
        train_under_limit()
    elif sys.argv[1:] == ["overflow"]:
        sys.exit(not compare_overflow())
    else:
        turns.main(Jobs, list(JOBS), ALLOCATORS, agree)
