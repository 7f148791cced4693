// Blocks that can prove they were left alone, and checks over a table of them.
#pragma once

#include <algorithm>

#include "test_heap.cuh"

// Misaligned blocks, and blocks whose contents changed under their owner.
__device__ u32 damagedBlocks;

struct Block {
  unsigned char* start;
  u64 bytes;
  u32 seed;
};

__device__ inline u64 patternAt(const Block& block, u64 word) {
  return (block.seed + 1ull) * 0xD1342543DE82EF95ull + word;
}

// Plain loads and stores on purpose: only the heap's own fences order them between owners.
__device__ inline Block allocateFilled(lazyfree::Heap heap, u64 bytes, u32 seed) {
  const Block block{static_cast<unsigned char*>(heap.malloc(bytes)), bytes, seed};
  if (block.start == nullptr) return block;
  if (u64(block.start) % 16 != 0) atomicAdd(&damagedBlocks, 1u);
  for (u64 word = 0; word < bytes / 8; ++word)
    reinterpret_cast<u64*>(block.start)[word] = patternAt(block, word);
  for (u64 byte = bytes / 8 * 8; byte < bytes; ++byte) block.start[byte] = patternAt(block, byte);
  return block;
}

__device__ inline void verifyAndFree(lazyfree::Heap heap, Block& block) {
  if (block.start == nullptr) return;
  u64 difference = 0;
  for (u64 word = 0; word < block.bytes / 8; ++word)
    difference |= reinterpret_cast<u64*>(block.start)[word] ^ patternAt(block, word);
  for (u64 byte = block.bytes / 8 * 8; byte < block.bytes; ++byte)
    difference |= (block.start[byte] ^ patternAt(block, byte)) & 0xFF;
  if (difference != 0) atomicAdd(&damagedBlocks, 1u);
  // A last store just before the free, which would land on the next owner if it were late.
  block.start[0] = ~block.start[0];
  heap.free(block.start);
  block.start = nullptr;
}

// Returns the number of live blocks, having checked that they lie apart and inside the heap.
inline u64 expectDisjoint(const TestHeap& heap, const DeviceArray<Block>& table) {
  std::vector<std::pair<u64, u64>> ranges;
  for (const Block& block : table.read())
    if (block.start != nullptr) ranges.emplace_back(u64(block.start), block.bytes);
  std::sort(ranges.begin(), ranges.end());
  u64 end = heap.handle.address;
  for (const auto& [start, bytes] : ranges) {
    EXPECT(start >= end);
    end = start + bytes;
  }
  EXPECT(end <= heap.handle.address + heap.bytes);
  return ranges.size();
}

// In reverse, so that no block is freed by the thread that allocated it.
inline void freeAll(const TestHeap& heap, const DeviceArray<Block>& table) {
  const u32 last = table.length - 1;
  launch(table.length, [handle = heap.handle, blocks = table.data, last] __device__(u32 thread) {
    verifyAndFree(handle, blocks[last - thread]);
  });
}

inline bool canAllocate(const TestHeap& heap, u64 bytes) {
  DeviceArray<u32> served(1);
  launch(1, [handle = heap.handle, bytes, result = served.data] __device__(u32) {
    void* block = handle.malloc(bytes);
    *result = block != nullptr;
    handle.free(block);
  });
  return served.read()[0] != 0;
}

// Ends a scenario: nothing was damaged, the counters balance, and the heap is one free block again.
inline void expectWhole(const TestHeap& heap, u64 doubleFrees = 0, u64 invalidFrees = 0) {
  const Counters counters = heap.counters();
  u32 damaged;
  CUDA(cudaMemcpyFromSymbol(&damaged, damagedBlocks, sizeof damaged));
  EXPECT_EQ(damaged, 0);
  EXPECT_EQ(counters.frees, counters.mallocs);
  EXPECT_EQ(counters.bytesInUse, 0);
  EXPECT_EQ(counters.doubleFrees, doubleFrees);
  EXPECT_EQ(counters.invalidFrees, invalidFrees);
  EXPECT(canAllocate(heap, heap.capacity()));
}
