// Prints what a library can observe of the driver's allocation calls. The lines must be the same under the agent.
#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

namespace {

constexpr size_t MIB = 1 << 20;
constexpr long long LONG_CYCLES = 100'000'000;

#define SAY(expression) printf("%s: %s = %lld\n", __func__, #expression, static_cast<long long>(expression))

__global__ void write_late(unsigned *words, size_t count, unsigned value, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) continue;
  for (size_t word = threadIdx.x; word < count; word += blockDim.x) words[word] = value;
}

CUdeviceptr address(const void *block) { return reinterpret_cast<CUdeviceptr>(block); }

bool holds(const void *block, size_t count, unsigned value) {
  std::vector<unsigned> words(count);
  return cudaMemcpy(words.data(), block, 4 * count, cudaMemcpyDeviceToHost) == cudaSuccess &&
         std::all_of(words.begin(), words.end(), [&](unsigned word) { return word == value; });
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

unsigned *plain(size_t bytes) {
  unsigned *block = nullptr;
  cudaMalloc(&block, bytes);
  return block;
}

void a_plain_free_waits_and_nothing_else_does() {
  const cudaStream_t stream = new_stream();
  unsigned *busy = plain(MIB), *ordered;
  write_late<<<1, 256, 0, stream>>>(busy, 1, 1, 1);
  cudaMallocAsync(&ordered, MIB, 0);
  cudaDeviceSynchronize();
  write_late<<<1, 256, 0, stream>>>(busy, MIB / 4, 1, LONG_CYCLES);
  unsigned *other = plain(MIB);
  SAY(cudaFree(ordered));
  SAY(cudaStreamQuery(stream));
  SAY(cudaFree(other));
  SAY(cudaStreamQuery(stream));
  SAY(cudaFree(busy));
  SAY(cudaFree(busy));
  SAY(cudaFree(nullptr));
  cudaGetLastError();
}

void fresh_blocks_are_cleared_and_aligned() {
  bool cleared = true, aligned = true;
  for (size_t bytes = 4 * MIB; bytes < 64 * MIB; bytes = bytes * 3 / 2 / 4 * 4) {
    unsigned *block = plain(bytes), *small = plain(bytes % 1000 + 1);
    cleared &= holds(block, bytes / 4, 0);
    aligned &= address(block) % 512 == 0 && address(small) % 512 == 0;
    cudaMemset(block, 0xFF, bytes);
    cudaFree(block);
  }
  SAY(cleared);
  SAY(aligned);
}

void describe(const char *kind, const void *block) {
  CUdeviceptr base = 0, start = 0;
  size_t bytes = 0, range = 0;
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                 CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  void *outputs[] = {&start, &range, &pool};
  cudaPointerAttributes runtime;
  const CUdeviceptr inside = address(block) + 100;
  cuMemGetAddressRange(&base, &bytes, inside);
  cuPointerGetAttributes(3, names, outputs, inside);
  cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, inside);
  cudaPointerGetAttributes(&runtime, reinterpret_cast<void *>(inside));
  printf("%s: range %d %zu, attributes %d %zu, pool %d, context %d, type %d on %d\n", kind, base == address(block),
         bytes, start == base, range, pool != nullptr, context != nullptr, runtime.type, runtime.device);
}

void queries_describe_the_block() {
  void *block;
  size_t pitch;
  describe("plain", plain(100 * MIB + 4));
  SAY(cudaMallocAsync(&block, 5000, new_stream()));
  describe("stream-ordered", block);
  SAY(cudaMallocPitch(&block, &pitch, 700, 33));
  SAY(pitch);
  describe("pitched", block);
  cudaResourceDesc resource = {cudaResourceTypePitch2D};
  resource.res.pitch2D = {block, cudaCreateChannelDesc<float>(), 175, 33, pitch};
  const cudaTextureDesc settings = {};
  cudaTextureObject_t texture;
  SAY(cudaCreateTextureObject(&texture, &resource, &settings, nullptr));
  SAY(cudaMallocManaged(&block, MIB));
  SAY(cudaFree(block));
  SAY(cudaMalloc(&block, 0));
  SAY(cudaMalloc(&block, size_t{1} << 50));
  SAY(cudaMalloc(&block, SIZE_MAX));
  cudaGetLastError();
}

void stream_ordered_reuse_follows_the_work() {
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
  properties.location = {cudaMemLocationTypeDevice, 0};
  cudaMemPool_t pool;
  SAY(cudaMemPoolCreate(&pool, &properties));
  bool right[4];
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < 4; thread++) {
    threads.emplace_back([&, thread] {
      right[thread] = true;
      for (unsigned round = 0; round < 100; round++) {
        const cudaStream_t stream = thread % 2 ? cudaStreamPerThread : new_stream();
        const size_t count = 1000 + 3001 * round;
        unsigned *scratch, *kept;
        cudaMallocFromPoolAsync(&scratch, 4 * count, pool, stream);
        write_late<<<1, 256, 0, stream>>>(scratch, count, ~0u, 500'000);
        cudaFreeAsync(scratch, stream);
        if (stream != cudaStreamPerThread) cudaStreamDestroy(stream);
        kept = plain(4 * count);
        write_late<<<1, 256, 0, cudaStreamPerThread>>>(kept, count, round, 1);
        cudaDeviceSynchronize();
        right[thread] &= holds(kept, count, round) && cudaFreeAsync(kept, cudaStreamPerThread) == cudaSuccess;
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  SAY(std::count(right, right + 4, true));
  SAY(cudaMemPoolDestroy(pool));
}

void captures_are_unharmed() {
  const cudaStream_t stream = new_stream();
  unsigned *result = plain(MIB), *scratch;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  SAY(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  SAY(cudaMallocAsync(&scratch, MIB, stream));
  write_late<<<1, 256, 0, stream>>>(scratch, MIB / 4, 9, 1);
  std::thread([] { SAY(cudaFree(plain(8 * MIB))); }).join();
  cudaMemcpyAsync(result, scratch, MIB, cudaMemcpyDeviceToDevice, stream);
  SAY(cudaFreeAsync(scratch, stream));
  SAY(cudaStreamEndCapture(stream, &graph));
  size_t nodes = 0;
  cudaGraphGetNodes(graph, nullptr, &nodes);
  SAY(nodes);
  SAY(cudaGraphInstantiate(&executable, graph));
  cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
  SAY(holds(result, MIB / 4, 9));
}

void another_context_has_its_own_memory() {
  CUcontext context, owner = nullptr;
  CUdeviceptr block;
  SAY(cuCtxCreate(&context, nullptr, 0, 0));
  SAY(cuMemAlloc(&block, MIB));
  cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, block);
  SAY(owner == context);
  SAY(cuMemFree(block));
  SAY(cuCtxDestroy(context));
}

void idle_memory_counts_as_free() {
  size_t before, during, after, total;
  cudaMemGetInfo(&before, &total);
  unsigned *block = plain(4096 * MIB);
  cudaMemGetInfo(&during, &total);
  cudaFree(block);
  cudaMemGetInfo(&after, &total);
  SAY(before - during > 4000 * MIB && after + 64 * MIB > before);
}

void a_reset_frees_everything() {
  size_t before, after, total;
  cudaMemGetInfo(&before, &total);
  plain(4096 * MIB);
  SAY(cudaDeviceReset());
  unsigned *block = plain(MIB);
  cudaMemGetInfo(&after, &total);
  SAY(after + 1024 * MIB > before);
  write_late<<<1, 256>>>(block, MIB / 4, 5, 1);
  SAY(holds(block, MIB / 4, 5));
  SAY(cudaFree(block));
}

}  // namespace

extern "C" void Java_io_lazyfree_programs_NativeChecks_run(void *, void *) {
  a_plain_free_waits_and_nothing_else_does();
  fresh_blocks_are_cleared_and_aligned();
  queries_describe_the_block();
  stream_ordered_reuse_follows_the_work();
  captures_are_unharmed();
  another_context_has_its_own_memory();
  idle_memory_counts_as_free();
  a_reset_frees_everything();
  fflush(stdout);
}
