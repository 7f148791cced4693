// The peers' side of the comparison. It mirrors Replay.java, and prints lines of a name and a number.
// A peer's program is run as: PROGRAM VARIANT trace|cold|threads STEPS
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace replay {

constexpr int64_t kWarmUpNanos = 400'000'000;
constexpr int64_t kMeasureNanos = 300'000'000;
constexpr size_t kLeastPasses = 7;
constexpr size_t kWindows = 3;

inline void check(cudaError_t code) {
  if (code != cudaSuccess) {
    std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(code));
    std::_Exit(1);
  }
}

inline int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline size_t free_bytes() {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

struct Step {
  int64_t slot;
  int64_t size;  // 0 frees the slot's block
};

struct Block {
  void* address = nullptr;
  size_t size = 0;
};

struct Steps {
  std::vector<Step> steps;
  size_t slots = 0;

  explicit Steps(const char* path) {
    std::ifstream in(path, std::ios::binary);
    for (Step step; in.read(reinterpret_cast<char*>(&step), sizeof step);) {
      steps.push_back(step);
      slots = std::max<size_t>(slots, step.slot + 32);
    }
  }

  // One pass. Returns its nanoseconds, and then frees what the trace leaves live.
  template <class Peer>
  int64_t run(Peer& peer, cudaStream_t stream, std::vector<Block>& blocks) const {
    const int64_t start = now();
    for (const Step& step : steps) {
      Block& block = blocks[step.slot];
      if (step.size != 0) {
        block = {peer.allocate(step.size, stream), size_t(step.size)};
      } else {
        peer.free(block.address, block.size, stream);
        block = {};
      }
    }
    const int64_t nanos = now() - start;
    for (Block& block : blocks) {
      if (block.address) peer.free(block.address, block.size, stream);
      block = {};
    }
    return nanos;
  }
};

template <class Peer>
void trace(Peer& peer, const Steps& steps, size_t free_before, bool only_cold) {
  std::vector<Block> blocks(steps.slots);
  std::printf("cold_ms %f\n", steps.run(peer, nullptr, blocks) / 1e6);
  if (only_cold) return;
  size_t least_free = free_bytes();
  std::vector<int64_t> times;
  for (int64_t nanos : {kWarmUpNanos, kMeasureNanos}) {
    times.clear();
    for (const int64_t end = now() + nanos; now() < end || times.size() < kLeastPasses;) {
      times.push_back(steps.run(peer, nullptr, blocks));
      least_free = std::min(least_free, free_bytes());
    }
  }
  std::sort(times.begin(), times.end());
  std::printf("warm_ns %f\n", double(times[times.size() / 2]) / steps.steps.size());
  std::printf("peak_bytes %zu\n", free_before - least_free);
}

// Millions of operations a second, with each thread replaying the trace on its own stream.
template <class Peer>
double throughput(Peer& peer, const Steps& steps, const std::vector<cudaStream_t>& streams, int64_t nanos) {
  std::atomic<int64_t> operations = 0;
  const int64_t start = now();
  std::vector<std::thread> threads;
  for (cudaStream_t stream : streams) {
    threads.emplace_back([&, stream] {
      check(cudaSetDevice(0));
      std::vector<Block> blocks(steps.slots);
      for (; now() - start < nanos; operations += steps.steps.size()) steps.run(peer, stream, blocks);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return operations * 1e3 / (now() - start);
}

template <class Peer>
void threads(Peer& peer, const Steps& steps) {
  std::vector<cudaStream_t> streams;
  for (size_t count : {1, 4, 8, 16}) {
    while (streams.size() < count) check(cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking));
    throughput(peer, steps, streams, kWarmUpNanos);
    std::vector<double> rates;
    while (rates.size() < kWindows) rates.push_back(throughput(peer, steps, streams, kMeasureNanos));
    std::sort(rates.begin(), rates.end());
    std::printf("mops_%zu %f\n", count, rates[kWindows / 2]);
  }
}

// The context is made before anything is measured, and the peer's set-up is not timed.
template <class Peer>
[[noreturn]] void run(char** argv) {
  const std::string mode = argv[2];
  const Steps steps(argv[3]);
  check(cudaFree(nullptr));
  const size_t free_before = free_bytes();
  Peer peer;
  if (mode == "threads") {
    threads(peer, steps);
  } else {
    trace(peer, steps, free_before, mode == "cold");
  }
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace replay
