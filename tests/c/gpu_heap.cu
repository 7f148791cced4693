// A kernel heap made through the C API, used by kernels on streams that the pool never saw.
#include <lazyfree.cuh>

#include "check.h"

constexpr unsigned kBlocks = 64, kThreads = 256, kAll = kBlocks * kThreads;
constexpr size_t kHeapBytes = 16 * MIB;

// Long enough for the host to get ahead of the kernel, if nothing makes it wait.
__device__ void dawdle() {
  for (int i = 0; i < 200; ++i) __nanosleep(1000000);
}

// Odd threads keep their block. Every counter ends on another value, so that none can pass for another.
__global__ void useAndMisuse(lazyfree::Heap heap) {
  dawdle();
  void* block = heap.malloc(64);
  if (threadIdx.x % 2 == 0) heap.free(block);
  if (threadIdx.x == 1) heap.free(static_cast<char*>(block) + 1);
  if (threadIdx.x < 2) heap.malloc(2 * kHeapBytes);
}

__global__ void freeTwice(lazyfree::Heap heap) {
  void* block = heap.malloc(64);
  heap.free(block);
  heap.free(block);
}

__global__ void storeLate(unsigned* word, unsigned value, bool late) {
  if (late) dawdle();
  *word = value;
}

static cudaStream_t newStream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// With room for one heap only, whatever comes next must take its memory.
static lazyfree_pool* tightPool() {
  lazyfree_pool_options options = {};
  options.limit_bytes = kHeapBytes;
  lazyfree_pool* pool;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  return pool;
}

static void a_heap_over_dirty_memory_counts_what_kernels_do() {
  lazyfree_pool* pool = tightPool();
  cudaStream_t earlier = newStream(), stream = newStream();
  void* dirty;
  OK(lazyfree_allocate(pool, &dirty, kHeapBytes, earlier));
  OK(cudaMemsetAsync(dirty, 0xA5, kHeapBytes, earlier));
  OK(lazyfree_free(pool, dirty, earlier));

  uint64_t heap;
  OK(lazyfree_heap_create(pool, &heap, kHeapBytes));
  freeTwice<<<1, 1, 0, stream>>>({heap});
  useAndMisuse<<<kBlocks, kThreads, 0, stream>>>({heap});
  OK(cudaGetLastError());
  lazyfree_heap_stats stats;
  OK(lazyfree_heap_get_stats(pool, heap, &stats, sizeof stats));
  CHECK(stats.allocations == kAll + 1 && stats.frees == kAll / 2 + 1 && stats.live_bytes == kAll / 2 * 64);
  CHECK(stats.failed_allocations == 2 * kBlocks && stats.invalid_frees == kBlocks && stats.double_frees == 1);
  OK(lazyfree_heap_close(pool, heap));
  CHECK(stats_of(pool).live_bytes == 0);
  OK(lazyfree_pool_close(pool));
}

static void reuse_of_a_closed_heap_follows_a_running_kernel() {
  lazyfree_pool* pool = tightPool();
  cudaStream_t first = newStream(), second = newStream();
  uint64_t heap;
  void* next;
  unsigned seen;
  OK(lazyfree_heap_create(pool, &heap, kHeapBytes));
  storeLate<<<1, 1, 0, first>>>(reinterpret_cast<unsigned*>(heap), 1, true);
  OK(lazyfree_heap_close(pool, heap));
  OK(lazyfree_allocate(pool, &next, kHeapBytes, second));
  CHECK(reinterpret_cast<uint64_t>(next) == heap);
  storeLate<<<1, 1, 0, second>>>(static_cast<unsigned*>(next), 2, false);
  printf("the first kernel was %s\n", cudaStreamQuery(first) == cudaErrorNotReady ? "still running" : "done");
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(&seen, next, sizeof seen, cudaMemcpyDeviceToHost));
  CHECK(seen == 2);
  OK(lazyfree_free(pool, next, second));
  OK(lazyfree_pool_close(pool));
}

int main() {
  RUN(a_heap_over_dirty_memory_counts_what_kernels_do);
  RUN(reuse_of_a_closed_heap_follows_a_running_kernel);
  return 0;
}
