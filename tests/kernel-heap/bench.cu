// Times lazyfree beside CUDA's in-kernel malloc: 100,000 threads take one block each in one kernel
// and free it in the next. Both get the same kernels, heap size, warm-up and number of repeats.
#include <algorithm>
#include <cmath>

#include "test_heap.cuh"

constexpr u32 kThreads = 100000, kRepeats = 3;
constexpr u64 kHeapBytes = 2 * GiB;
constexpr u32 kMixed = 0;

struct CudaHeap {
  __device__ void* malloc(u64 bytes) const { return ::malloc(bytes); }
  __device__ void free(void* pointer) const { ::free(pointer); }
};

struct Timing {
  double mallocMicros, freeMicros;

  double total() const { return mallocMicros + freeMicros; }
};

// Keeps the device busy until the host has queued what is timed, so that no time is the host's.
__global__ void holdStream() {
  for (const long long start = clock64(); clock64() - start < 1000000;) continue;
}

template <class Body>
double kernelMicros(Body body) {
  cudaEvent_t start, stop;
  float millis;
  CUDA(cudaEventCreate(&start));
  CUDA(cudaEventCreate(&stop));
  holdStream<<<1, 1>>>();
  CUDA(cudaEventRecord(start));
  launch(kThreads, body);
  CUDA(cudaEventRecord(stop));
  finishKernels();
  CUDA(cudaEventElapsedTime(&millis, start, stop));
  CUDA(cudaEventDestroy(start));
  CUDA(cudaEventDestroy(stop));
  return millis * 1000.0;
}

__host__ __device__ inline u32 sizeFor(u32 size, u32 thread) {
  return size == kMixed ? mixedSize(scramble(thread, 0)) : size;
}

// A time counts only if every thread got a block of its own.
void expectAllServed(const std::vector<u64>& addresses, u32 size) {
  std::vector<std::pair<u64, u32>> ranges;
  for (u32 thread = 0; thread < kThreads; ++thread)
    ranges.emplace_back(addresses[thread], sizeFor(size, thread));
  std::sort(ranges.begin(), ranges.end());
  u64 end = 1;
  for (const auto& [start, bytes] : ranges) {
    EXPECT(start >= end);
    end = start + bytes;
  }
}

// The repeat with the median total, after one that warms up.
template <class Heap>
Timing measure(Heap heap, u32 size) {
  const DeviceArray<u64> table(kThreads);
  u64* blocks = table.data;
  std::vector<Timing> timings;
  for (u32 repeat = 0; repeat <= kRepeats; ++repeat) {
    const double taking = kernelMicros(
        [=] __device__(u32 thread) { blocks[thread] = u64(heap.malloc(sizeFor(size, thread))); });
    expectAllServed(table.read(), size);
    const double freeing = kernelMicros(
        [=] __device__(u32 thread) { heap.free(reinterpret_cast<void*>(blocks[thread])); });
    if (repeat > 0) timings.push_back({taking, freeing});
  }
  std::sort(timings.begin(), timings.end(),
            [](const Timing& a, const Timing& b) { return a.total() < b.total(); });
  return timings[kRepeats / 2];
}

// Prints one row and returns how many times as fast lazyfree was.
double compare(const TestHeap& heap, u32 size) {
  const Timing ours = measure(heap.handle, size), theirs = measure(CudaHeap{}, size);
  const double ratio = theirs.total() / ours.total();
  size == kMixed ? std::printf("| mixed ") : std::printf("| %u ", size);
  std::printf("| %.0f | %.0f | %.0f | %.0f | %.0f |\n", ours.mallocMicros, ours.freeMicros,
              theirs.mallocMicros, theirs.freeMicros, ratio);
  std::fflush(stdout);
  return ratio;
}

int main() {
  cudaDeviceProp device;
  CUDA(cudaGetDeviceProperties(&device, 0));
  CUDA(cudaDeviceSetLimit(cudaLimitMallocHeapSize, kHeapBytes));
  const TestHeap heap(kHeapBytes);
  std::printf("%s, %u threads, microseconds per kernel\n", device.name, kThreads);
  std::printf("| Bytes | lazyfree malloc | lazyfree free | CUDA malloc | CUDA free | Ratio |\n");
  std::printf("|---|---|---|---|---|---|\n");
  double logSum = 0;
  u32 sizes = 0;
  for (u32 size = 16; size <= 8192; size *= 2, ++sizes) logSum += std::log(compare(heap, size));
  compare(heap, kMixed);
  EXPECT_EQ(heap.counters().bytesInUse, 0);
  const double mean = std::exp(logSum / sizes);
  std::printf("Geometric mean over 16 B to 8 KiB: %.0f times as fast (target 200)\n", mean);
  EXPECT(mean >= 200);
}
