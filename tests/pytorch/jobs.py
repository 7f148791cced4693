"""Times two jobs of a small transformer on each allocator: jobs.py [JOB...] [ALLOCATOR...]

  graphs   captures 15 CUDA graphs of falling batch size in one graph pool, and replays them
  serving  answers requests of any batch size and length from 8 threads, each on a stream of its own

Memory is the most that the device had in use after any step, with the context.
turns.py runs the measurements.
"""

import math
import random
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import turns
from adapter import Pool

# What PYTORCH_CUDA_ALLOC_CONF holds for each.
ALLOCATORS = {"native": "", "async": "backend:cudaMallocAsync", "lazyfree": ""}
TOLERANCE = 1e-4
LONGEST_TURN_SECONDS = 60

WIDTH, HEADS, LAYERS, VOCABULARY = 512, 8, 4, 8192
GRAPH_BATCHES, GRAPH_LENGTH, REPLAYS = range(180, 0, -12), 512, 3
THREADS, REQUESTS, LARGEST_BATCH, LONGEST = 8, 50, 192, 1024


class Jobs:
    """Each job returns its results, which must not depend on the allocator."""

    def __init__(self) -> None:
        import torch  # type: ignore[import-not-found, unused-ignore]

        # Many of these processes start together.
        torch.set_num_threads(1)
        # cuDNN's attention plans anew for each shape, which would hide the allocator's share of the time.
        torch.backends.cuda.enable_cudnn_sdp(False)
        torch.manual_seed(0)
        self.torch = torch
        self.in_use = [0]
        # Kept here, so that destroying them is no part of the time.
        self.captured: list[tuple[Any, Any]] = []
        self.embedding = torch.randn(VOCABULARY, WIDTH).half()
        self.tokens = torch.randint(VOCABULARY, (max(LARGEST_BATCH, *GRAPH_BATCHES) + REPLAYS, LONGEST))
        shapes = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
        self.layers = [[(torch.randn(it) / it[1] ** 0.5).half() for it in shapes] for _ in range(LAYERS)]

    def forward(self, tokens: Any) -> Any:
        """A vector for each sequence."""
        nn, (batch, length) = self.torch.nn.functional, tokens.shape
        state = nn.embedding(tokens, self.embedding)
        for attend, project, expand, contract in self.layers:
            mixed = nn.linear(nn.layer_norm(state, (WIDTH,)), attend)
            mixed = mixed.view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            mixed = nn.scaled_dot_product_attention(*mixed.unbind(), is_causal=True)
            state = state + nn.linear(mixed.transpose(1, 2).flatten(2), project)
            del mixed
            state = state + nn.linear(nn.gelu(nn.linear(nn.layer_norm(state, (WIDTH,)), expand)), contract)
        return state[:, -1].float()

    def note_memory(self) -> None:
        free, total = self.torch.cuda.mem_get_info()
        self.in_use.append(total - free)

    def graphs(self) -> list[float]:
        cuda, results = self.torch.cuda, []
        graph_pool = cuda.graph_pool_handle()
        tokens = self.tokens[:, :GRAPH_LENGTH].clone()
        for batch in GRAPH_BATCHES:
            graph = cuda.CUDAGraph()
            with cuda.graph(graph, pool=graph_pool, stream=cuda.current_stream()):
                output = self.forward(tokens[:batch])
            self.captured.append((graph, output))
            self.note_memory()
        for replay in range(REPLAYS):
            tokens.copy_(self.tokens[:, :GRAPH_LENGTH].roll(replay, 0))
            for graph, output in self.captured:
                graph.replay()
                results.append(output.square().mean().item())
                self.note_memory()
        return results

    def serve(self, seed: int) -> list[float]:
        rng, results = random.Random(seed), []
        with self.torch.cuda.stream(self.torch.cuda.Stream()):
            for _ in range(REQUESTS):
                tokens = self.tokens[: rng.randint(1, LARGEST_BATCH), : rng.randint(16, LONGEST)]
                result = self.forward(tokens).square().mean()
                # Before the wait, since a stream-ordered pool may give memory back at one.
                self.note_memory()
                results.append(result.item())
        return results

    def serving(self) -> list[float]:
        with ThreadPoolExecutor(THREADS) as threads:
            return [result for results in threads.map(self.serve, range(THREADS)) for result in results]

    def measure(self, job: str, allocator: str) -> turns.Measurement:
        signal.alarm(LONGEST_TURN_SECONDS)
        if allocator == "lazyfree":
            Pool().install()
        cuda = self.torch.cuda
        # The default stream cannot be captured.
        with cuda.stream(cuda.Stream()):
            self.embedding, self.tokens = self.embedding.cuda(), self.tokens.cuda()
            self.layers = [[weight.cuda() for weight in layer] for layer in self.layers]
            # One small round loads the kernels and cuBLAS. The allocator's growth is part of the time.
            self.forward(self.tokens[:8, :GRAPH_LENGTH]).square().mean().item()
            start = time.perf_counter()
            results = JOBS[job](self)
            cuda.synchronize()
        return {"seconds": time.perf_counter() - start, "mib": max(self.in_use) >> 20, "results": results}


JOBS: dict[str, Callable[[Jobs], list[float]]] = {"graphs": Jobs.graphs, "serving": Jobs.serving}


def agree(result: float, expected: float) -> bool:
    return math.isclose(result, expected, rel_tol=TOLERANCE)


if __name__ == "__main__":
    turns.main(Jobs, list(JOBS), ALLOCATORS, agree)
