// The host's side of a kernel heap, and the checks that the GPU programs here share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <lazyfree.cuh>
#include <vector>

using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u64 KiB = 1ull << 10, MiB = 1ull << 20, GiB = 1ull << 30;

inline void expectEqual(u64 actual, u64 expected, const char* text, const char* file, int line) {
  if (actual == expected) return;
  std::printf("FAILED %s:%d: %s is %llu, expected %llu\n", file, line, text, actual, expected);
  std::exit(1);
}

#define EXPECT_EQ(actual, expected) expectEqual(actual, expected, #actual, __FILE__, __LINE__)
#define EXPECT(condition) EXPECT_EQ(bool(condition), true)
#define CUDA(call) EXPECT_EQ(call, cudaSuccess)

inline void finishKernels() {
  CUDA(cudaGetLastError());
  CUDA(cudaDeviceSynchronize());
}

// Follows the contract at the top of lazyfree.cuh to the letter, and uses none of its constants.
// What the contract leaves alone is filled with junk, so that relying on it fails a test.
inline lazyfree::Heap prepareHeap(u64 bytes) {
  void* memory;
  const u64 words[] = {0x4C5A465248500001ull, bytes};
  CUDA(cudaMalloc(&memory, bytes));
  CUDA(cudaMemset(memory, 0xA5, bytes));
  CUDA(cudaMemset(memory, 0, 8192 + bytes / 64));
  CUDA(cudaMemcpy(memory, words, sizeof words, cudaMemcpyHostToDevice));
  finishKernels();
  return {reinterpret_cast<u64>(memory)};
}

struct Counters {
  u64 mallocs, frees, failedMallocs, doubleFrees, invalidFrees, bytesInUse;
};

struct TestHeap {
  const u64 bytes;
  const lazyfree::Heap handle;

  explicit TestHeap(u64 size) : bytes(size), handle(prepareHeap(size)) {}
  TestHeap(const TestHeap&) = delete;
  ~TestHeap() { CUDA(cudaFree(memory())); }

  void* memory() const { return reinterpret_cast<void*>(handle.address); }

  // The documented size of the largest block.
  u64 capacity() const { return (bytes - 8192) / 33060 * 32768; }

  Counters counters() const {
    u64 words[2304 / 8], sums[8] = {};
    finishKernels();
    CUDA(cudaMemcpy(words, memory(), sizeof words, cudaMemcpyDeviceToHost));
    for (u32 word = 256 / 8; word < 2304 / 8; ++word) sums[word % 8] += words[word];
    return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]};
  }
};

// Starts zeroed.
template <class T>
struct DeviceArray {
  const u64 length;
  T* data;

  explicit DeviceArray(u64 count) : length(count) {
    CUDA(cudaMalloc(&data, length * sizeof(T)));
    CUDA(cudaMemset(data, 0, length * sizeof(T)));
  }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { CUDA(cudaFree(data)); }

  std::vector<T> read() const {
    std::vector<T> copy(length);
    finishKernels();
    CUDA(cudaMemcpy(copy.data(), data, length * sizeof(T), cudaMemcpyDeviceToHost));
    return copy;
  }
};

template <class Body>
__global__ void runThreads(u32 threads, Body body) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < threads) body(thread);
}

// Runs body(0) to body(threads - 1) as one kernel, without waiting for it.
template <class Body>
void launch(u32 threads, Body body, cudaStream_t stream = nullptr) {
  runThreads<<<(threads + 255) / 256, 256, 0, stream>>>(threads, body);
}

__host__ __device__ inline u32 scramble(u32 a, u32 b) {
  u64 mixed = ((u64(a) << 32 | b) + 1) * 0xD1342543DE82EF95ull;
  return u32((mixed ^ mixed >> 29) * 0xD1342543DE82EF95ull >> 32);
}

// 1 B to 8 KiB, with every doubling about as likely as the next.
__host__ __device__ inline u32 mixedSize(u32 random) {
  return 1 + (random >> 8) % (16u << random % 10);
}
