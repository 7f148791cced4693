// cudaMallocAsync's side of Rounds.java: one block of 1 GiB on a random one of many streams in each round.
#include "replay.h"

using replay::check;
using replay::now;

constexpr int kRounds = 2000, kWindows = 5;
constexpr int64_t kWarmUpNanos = 100'000'000;
constexpr size_t kClearedBytes = 256;

// Nanoseconds a round, with the wait for what the rounds have queued.
double window(const std::vector<cudaStream_t>& streams, bool with_work, uint32_t& random) {
  const int64_t start = now();
  for (int round = 0; round < kRounds; ++round) {
    random = random * 1'664'525 + 1'013'904'223;
    const cudaStream_t stream = streams[(random >> 16) % streams.size()];
    void* block;
    check(cudaMallocAsync(&block, size_t(1) << 30, stream));
    if (with_work) check(cudaMemsetAsync(block, 0, kClearedBytes, stream));
    check(cudaFreeAsync(block, stream));
  }
  check(cudaDeviceSynchronize());
  return double(now() - start) / kRounds;
}

int main() {
  replay::await_turn();
  cudaMemPool_t pool;
  uint64_t threshold = UINT64_MAX;
  check(cudaDeviceGetDefaultMemPool(&pool, 0));
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  for (const bool with_work : {false, true}) {
    std::vector<cudaStream_t> streams;
    for (const size_t count : {8, 32, 64}) {
      while (streams.size() < count) streams.push_back(replay::new_stream());
      uint64_t reserved = 0;
      uint32_t random = 0;
      check(cudaMemPoolTrimTo(pool, 0));
      check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &reserved));
      for (const int64_t end = now() + kWarmUpNanos; now() < end;) window(streams, with_work, random);
      random = 1;
      std::vector<double> times;
      while (times.size() < kWindows) times.push_back(window(streams, with_work, random));
      std::sort(times.begin(), times.end());
      check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &reserved));
      const char* work = with_work ? "memset" : "none";
      std::printf("%s%zu_ns %f\n%s%zu_bytes %f\n", work, count, times[kWindows / 2], work, count, double(reserved));
    }
  }
}
