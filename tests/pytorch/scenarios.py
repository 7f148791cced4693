"""Streams, graphs and cuDNN on a real GPU. DJL has no API for the first two, so Python drives libtorch."""

import ctypes
import gc
import threading
import unittest
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
from adapter import Pool

MIB = 1 << 20
LIMIT = 2048 * MIB
# Clock cycles, for about 100 ms.
LONG = 200_000_000


def filled(value: int, mebibytes: int = 64) -> Any:
    return torch.full((mebibytes * MIB // 4,), value, dtype=torch.int32, device="cuda")


def everything_else() -> list[Any]:
    """Fills what the limit leaves with sevens."""
    tensors = []
    try:
        while True:
            tensors.append(filled(7, 16))
    except torch.OutOfMemoryError:
        return tensors


@unittest.skipUnless(torch.cuda.device_count(), "no GPU")
class Scenarios(unittest.TestCase):
    pool: Pool

    @classmethod
    def setUpClass(cls) -> None:
        cls.pool = Pool(limit_bytes=LIMIT)
        cls.pool.install()

    def tearDown(self) -> None:
        gc.collect()
        torch.cuda.synchronize()

    def assert_all(self, tensor: Any, value: int) -> None:
        self.assertEqual([int(bound) for bound in tensor.aminmax()], [value, value])

    def assert_replay_harms_nothing(self, *graphs: Any) -> None:
        torch.cuda.empty_cache()
        others = everything_else()
        others.pop()
        for graph in graphs:
            graph.replay()
        for other in others:
            self.assert_all(other, 7)

    def reserved_in_use(self) -> int:
        torch.cuda.empty_cache()
        return self.pool.reserved_bytes()

    def read_late_on(self, side: Any, *, declared: bool) -> Any:
        """Frees a tensor of ones that the side stream has yet to copy, and overwrites what comes next."""
        source, copy = filled(1), filled(0)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG)
            copy.copy_(source)
        if declared:
            source.record_stream(side)
        del source
        # With so little room, the pool cannot avoid the block by growing.
        others = everything_else()
        torch.cuda.synchronize()
        del others
        return copy

    def test_a_tensor_used_on_a_side_stream(self) -> None:
        side = torch.cuda.Stream()
        self.assert_all(self.read_late_on(side, declared=True), 1)
        self.assert_all(self.read_late_on(side, declared=True), 1)
        self.assertEqual(int(self.read_late_on(side, declared=False).max()), 7, "the test cannot see a fault")

    def test_a_tensor_outlives_an_external_stream(self) -> None:
        driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        filled(0)
        self.assertEqual(driver.cuStreamCreate(ctypes.byref(handle), 1), 0)
        external = torch.cuda.ExternalStream(handle.value)
        self.assert_all(self.read_late_on(external, declared=True), 1)
        with torch.cuda.stream(external):
            torch.cuda._sleep(LONG)
            tensor = filled(3)
        self.assertEqual(driver.cuStreamDestroy_v2(handle), 0)
        del tensor
        self.assert_replay_harms_nothing()

    def test_a_graph_keeps_its_memory_and_reuses_it(self) -> None:
        before = self.pool.live_bytes()
        source, result, graph = filled(1), filled(0), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            value = source
            # Together these are three times the limit.
            for _ in range(100):
                value = value + 1
            result.copy_(value)
        del value
        source.fill_(5)
        self.assert_replay_harms_nothing(graph)
        self.assert_all(result, 105)
        del graph, source, result
        self.assertLess(self.pool.live_bytes(), before + MIB)

    def test_an_input_freed_during_the_capture(self) -> None:
        source, graph = filled(2), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = source * 3
            del source
            # The second replay would read this, if it took the input's place.
            filled(9)
        self.assert_replay_harms_nothing(graph, graph)
        self.assert_all(result, 6)

    def test_a_stream_joins_the_capture(self) -> None:
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(side):
            filled(0)
        with torch.cuda.graph(graph):
            shared = filled(2)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(LONG)
                branch = (shared + 1) * 2
            shared.record_stream(side)
            del shared
            trunk = filled(10) + 1
            torch.cuda.current_stream().wait_stream(side)
            result = trunk + branch
        del trunk, branch
        self.assert_replay_harms_nothing(graph)
        self.assert_all(result, 17)

    def test_graphs_share_a_pool(self) -> None:
        first, second, result = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), filled(0)
        with torch.cuda.graph(first):
            result.copy_(filled(1) + 1)
        held = self.reserved_in_use()
        with torch.cuda.graph(second, pool=first.pool()):
            result.copy_(filled(3) + 1)
        self.assertLess(self.reserved_in_use(), held + 8 * MIB)
        del first
        self.assert_replay_harms_nothing(second)
        self.assert_all(result, 4)

    def test_graphs_of_many_sizes_need_the_room_of_the_largest(self) -> None:
        graph_pool, source, captured = torch.cuda.graph_pool_handle(), filled(1, 128), []
        before = self.reserved_in_use()
        for mebibytes in (128, 120, 56, 40, 24, 8):
            graph, part = torch.cuda.CUDAGraph(), source[: mebibytes * MIB // 4]
            with torch.cuda.graph(graph, pool=graph_pool):
                # Four quarters make a whole, whose successor takes their place.
                value = torch.cat([quarter + mebibytes for quarter in part.chunk(4)])
                for _ in range(4):
                    value = value + 1
                bounds = torch.stack([value.min(), value.max()])
                del value
            captured.append((graph, bounds, mebibytes))
        self.assertLess(self.reserved_in_use(), before + 2 * 128 * MIB + 48 * MIB)
        for start in (2, 3):
            source.fill_(start)
            for graph, bounds, mebibytes in captured[:: 1 if start == 2 else -1]:
                graph.replay()
                self.assert_all(bounds, start + mebibytes + 4)
        self.assert_replay_harms_nothing(*(graph for graph, _, _ in captured))

    def test_each_stream_of_a_capture_reuses_its_own_memory(self) -> None:
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            trunk = filled(0)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                branch = filled(1000)
            # The two run at the same time, and each has more temporaries than the limit allows.
            for _ in range(40):
                trunk = trunk + 1
                with torch.cuda.stream(side):
                    branch = branch + 2
            torch.cuda.current_stream().wait_stream(side)
        self.assert_replay_harms_nothing(graph, graph)
        self.assert_all(trunk, 40)
        self.assert_all(branch, 1080)

    def test_another_thread_allocates_during_a_capture(self) -> None:
        side, graph, made = torch.cuda.Stream(), torch.cuda.CUDAGraph(), list[Any]()

        def elsewhere() -> None:
            with torch.cuda.stream(side):
                made.extend(filled(9, size) for size in (1, 100, 300))
                made.pop()

        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            result = filled(1) + 1
            thread = threading.Thread(target=elsewhere)
            thread.start()
            thread.join()
            result = result + 1
        torch.cuda.synchronize()
        self.assert_replay_harms_nothing(graph)
        self.assert_all(result, 3)
        self.assert_all(made[1], 9)

    def test_a_captured_training_step_learns_as_an_eager_one(self) -> None:
        def train(*, captured: bool) -> Any:
            torch.manual_seed(0)
            layers = [torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 512)]
            model, batch = torch.nn.Sequential(*layers).cuda(), torch.randn(4096, 512, device="cuda")
            optimiser, graph = torch.optim.SGD(model.parameters(), lr=0.1), torch.cuda.CUDAGraph()

            def step() -> None:
                optimiser.zero_grad()
                model(batch).square().mean().backward()
                optimiser.step()

            step()
            if captured:
                with torch.cuda.graph(graph):
                    step()
                self.assert_replay_harms_nothing(graph, graph, graph)
            else:
                for _ in range(3):
                    step()
            return layers[0].weight.detach().cpu()

        with torch.cuda.stream(torch.cuda.Stream()):
            self.assertTrue(torch.equal(train(captured=True), train(captured=False)))

    def test_cudnn_can_benchmark(self) -> None:
        layer, images = torch.nn.Conv2d(32, 32, 3), torch.randn(8, 32, 64, 64)
        expected = layer(images)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            torch.testing.assert_close(layer.cuda()(images.cuda()).cpu(), expected, atol=1e-3, rtol=1e-3)

    def test_cudnn_looks_for_its_workspace_within_the_limit(self) -> None:
        layer, images = torch.nn.Conv2d(64, 64, 5, padding=2), torch.randn(16, 64, 128, 128)
        expected = layer(images)
        layer, images = layer.cuda(), images.cuda()
        # That leaves room for the output, and not for the largest workspaces.
        others = everything_else()[10:]
        before = self.pool.out_of_memory_errors()
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            torch.testing.assert_close(layer(images).cpu(), expected, atol=1e-3, rtol=1e-3)
        self.assertEqual(self.pool.out_of_memory_errors(), before)
        self.assert_all(others[0], 7)

    def test_a_copy_goes_through_the_allocator(self) -> None:
        self.assert_all(filled(0).copy_(filled(5)), 5)

    def test_running_out_and_emptying_the_cache(self) -> None:
        held = filled(1, 1024)
        with self.assertRaisesRegex(torch.OutOfMemoryError, "(?s)CUDA out of memory.*PyTorch"):
            filled(1, 1024)
        del held
        torch.cuda.empty_cache()
        self.assertLess(self.pool.reserved_bytes(), 512 * MIB)

    # Last, since libtorch's random generators do not recover from it.
    def test_with_a_failed_capture_behind_it_the_pool_goes_on(self) -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            filled(1)
            with self.assertRaises(RuntimeError):
                torch.cuda.current_stream().synchronize()
            with self.assertRaises(RuntimeError):
                graph.capture_end()
            del graph
            for _ in range(4):
                torch.empty(1024 * MIB, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        self.assertLess(self.pool.reserved_bytes(), 512 * MIB)


if __name__ == "__main__":
    unittest.main(verbosity=2)
