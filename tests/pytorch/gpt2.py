"""Times three GPT-2 jobs on each allocator: gpt2.py [JOB...] [ALLOCATOR...]

The model is built from its configuration with a fixed seed. Memory is the most that the device had in use
after any step. turns.py runs the measurements.
"""

import random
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
        return {"seconds": time.perf_counter() - start, "mib": most >> 20, "results": [last.item()]}


JOBS: dict[str, Callable[[Jobs], Iterator[Any]]] = {
    "ragged": lambda jobs: jobs.train(16, random.Random(0).choices(range(64, 1025), k=40)),
    "rising": lambda jobs: jobs.train(16, [64 + 24 * step for step in range(40)]),
    "decoding": lambda jobs: jobs.decode(128, 200),
}


def agree(result: float, expected: float) -> bool:
    return abs(result - expected) <= LOSS_TOLERANCE


if __name__ == "__main__":
    turns.main(Jobs, list(JOBS), ALLOCATORS, agree)
