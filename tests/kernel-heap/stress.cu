// The kernel heap's promises, one scenario each.
// Usage: stress [--small] [SCENARIO]. The small sizes suit compute-sanitizer.
#include <chrono>
#include <cstring>

#include "blocks.cuh"

static bool small = false;

static u64 sized(u64 full, u64 reduced) { return small ? reduced : full; }

constexpr u32 kClassSizes[] = {16,  32,   48,   64,   96,   128,  192,  256,  384,  512,
                               768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 16384};

void allocateAll(const TestHeap& heap, const DeviceArray<Block>& table, u64 bytes) {
  launch(table.length, [handle = heap.handle, blocks = table.data, bytes] __device__(u32 thread) {
    blocks[thread] = allocateFilled(handle, bytes, thread);
  });
}

// Lanes run different numbers of steps, from different call sites, on another thread's old block.
// One request in 256 is above 8 KiB.
void churn(lazyfree::Heap heap, const DeviceArray<Block>& table, u32 round, cudaStream_t stream) {
  const u32 threads = table.length;
  const auto body = [heap, blocks = table.data, threads, round] __device__(u32 thread) {
    Block& kept = blocks[(thread + round * 7919) % threads];
    for (u32 step = 0; step <= scramble(thread, round) % 4; ++step) {
      const u32 random = scramble(thread, round * 4 + step + 1000), choice = scramble(random, 0);
      const u32 bytes = choice % 256 == 0 ? 8193 + random % 100000 : mixedSize(random);
      if (choice % 3 == 0) {
        Block brief = allocateFilled(heap, bytes, random);
        verifyAndFree(heap, brief);
      } else {
        verifyAndFree(heap, kept);
        kept = allocateFilled(heap, bytes, random);
      }
    }
  };
  launch(threads, body, stream);
}

void mixedSizesOverManyRounds() {
  const TestHeap heap(sized(2 * GiB, 16 * MiB));
  const DeviceArray<Block> table(sized(1 << 20, 2048));
  for (u32 round = 0; round < sized(24, 3); ++round) {
    churn(heap.handle, table, round, nullptr);
    const Counters counters = heap.counters();
    EXPECT_EQ(counters.failedMallocs, 0);
    EXPECT_EQ(expectDisjoint(heap, table), counters.mallocs - counters.frees);
  }
  std::printf("  %llu mallocs, %llu MiB live at the end\n", heap.counters().mallocs,
              heap.counters().bytesInUse / MiB);
  freeAll(heap, table);
  expectWhole(heap);
}

void churnInAHeapFarTooSmall() {
  for (const u64 bytes : {64 * KiB, MiB, sized(32 * MiB, 256 * KiB)}) {
    const TestHeap heap(bytes);
    const DeviceArray<Block> table(sized(200000, 2048));
    for (u32 round = 0; round < sized(4, 1); ++round) churn(heap.handle, table, round, nullptr);
    const Counters counters = heap.counters();
    EXPECT(counters.failedMallocs > 0 && counters.mallocs > 0);
    EXPECT_EQ(expectDisjoint(heap, table), counters.mallocs - counters.frees);
    freeAll(heap, table);
    expectWhole(heap);
  }
}

// One heap serves every class in turn, so each also lives on what the one before gave back.
void everyClassFillsTheHeap() {
  for (const u64 bytes : {1280 * KiB, 32 * MiB}) {
    if (small && bytes > 2 * MiB) continue;
    const TestHeap heap(bytes);
    double worst = 1;
    for (const u32 size : kClassSizes) {
      if (small && size < 384) continue;
      const DeviceArray<Block> table(bytes / size + 100);
      const u64 failedBefore = heap.counters().failedMallocs;
      allocateAll(heap, table, size);
      const u64 served = expectDisjoint(heap, table);
      EXPECT_EQ(served, heap.capacity() / (32 * KiB) * (32 * KiB / size));
      EXPECT_EQ(heap.counters().failedMallocs - failedBefore, table.length - served);
      EXPECT_EQ(heap.counters().bytesInUse, served * size);
      worst = std::min(worst, double(served * size) / bytes);
      freeAll(heap, table);
      expectWhole(heap);
    }
    std::printf("  %llu KiB heap: the worst class fills %.1f%%\n", bytes / KiB, 100 * worst);
    EXPECT(worst >= 0.9);
  }
}

void everySizeGetsTheSmallestClassThatFits() {
  const TestHeap heap(sized(256 * MiB, 8 * MiB));
  const DeviceArray<Block> table(sized(16384, 1024));
  launch(table.length, [handle = heap.handle, blocks = table.data] __device__(u32 thread) {
    blocks[thread] = allocateFilled(handle, thread + 1, thread);
  });
  u64 rounded = 0;
  for (u32 size = 1; size <= table.length; ++size)
    rounded += *std::lower_bound(std::begin(kClassSizes), std::end(kClassSizes), size);
  EXPECT_EQ(expectDisjoint(heap, table), table.length);
  EXPECT_EQ(heap.counters().bytesInUse, rounded);
  freeAll(heap, table);
  expectWhole(heap);
}

void aFullHeapServesWhatWasJustFreed() {
  for (const u32 size : {64u, 1024u, 8192u}) {
    const TestHeap heap(sized(16 * MiB, 128 * KiB));
    const DeviceArray<Block> table(heap.capacity() / size);
    allocateAll(heap, table, size);
    launch(table.length, [handle = heap.handle, blocks = table.data, size] __device__(u32 thread) {
      for (u32 step = 0; step < 8; ++step) {
        verifyAndFree(handle, blocks[thread]);
        blocks[thread] = allocateFilled(handle, size, scramble(thread, step));
      }
    });
    EXPECT_EQ(heap.counters().failedMallocs, 0);
    EXPECT_EQ(expectDisjoint(heap, table), table.length);
    freeAll(heap, table);
    expectWhole(heap);
  }
}

void aBurstOfSmallBlocksLeavesOneLargeRun() {
  const TestHeap heap(sized(256 * MiB, 16 * MiB));
  const DeviceArray<Block> table(sized(100000, 1024));
  launch(table.length, [handle = heap.handle, blocks = table.data] __device__(u32 thread) {
    blocks[thread] = allocateFilled(handle, mixedSize(scramble(thread, 0)), thread);
  });
  EXPECT_EQ(expectDisjoint(heap, table), table.length);
  EXPECT(canAllocate(heap, (heap.capacity() - heap.counters().bytesInUse) * 3 / 4));
  freeAll(heap, table);
  expectWhole(heap);
}

// Each burst ends in the middle of a page and of a warp, and the next one starts from there.
void burstsOpenNoMorePagesThanTheyFill() {
  const TestHeap heap(sized(512 * MiB, 8 * MiB));
  // The block that takes the whole heap shows where the pages start.
  const DeviceArray<u64> start(1);
  launch(1, [handle = heap.handle, bytes = heap.capacity(), result = start.data] __device__(u32) {
    *result = u64(handle.malloc(bytes));
    handle.free(reinterpret_cast<void*>(*result));
  });
  const u64 first = start.read()[0];
  for (const u32 size : {16u, 48u, 128u, 768u}) {
    const DeviceArray<Block> tables[] = {DeviceArray<Block>(sized(100003, 4099)),
                                         DeviceArray<Block>(45),
                                         DeviceArray<Block>(sized(300007, 3001))};
    std::vector<u64> pages;
    for (const auto& table : tables) {
      allocateAll(heap, table, size);
      EXPECT_EQ(expectDisjoint(heap, table), table.length);
      for (const Block& block : table.read()) pages.push_back((u64(block.start) - first) / (32 * KiB));
    }
    const u64 blocks = pages.size(), perPage = 32 * KiB / size;
    std::sort(pages.begin(), pages.end());
    EXPECT_EQ(std::unique(pages.begin(), pages.end()) - pages.begin(),
              (blocks + perPage - 1) / perPage);
    for (const auto& table : tables) freeAll(heap, table);
    expectWhole(heap);
  }
}

void aSmallRequestBorrowsFromALargerClass() {
  const TestHeap heap(64 * KiB);
  const DeviceArray<Block> table(1);
  allocateAll(heap, table, 4096);
  EXPECT(canAllocate(heap, 16));
  EXPECT(!canAllocate(heap, 8192));
  freeAll(heap, table);
  expectWhole(heap);
}

void largeRequestsFillTheHeap() {
  const TestHeap heap(sized(512 * MiB, 4 * MiB));
  for (const u64 pages : {1, 3, 70}) {
    const DeviceArray<Block> table(2 * heap.capacity() / (pages * 32 * KiB));
    allocateAll(heap, table, pages * 32 * KiB - 5);
    EXPECT(expectDisjoint(heap, table) >= table.length / 2 * 9 / 10);
    freeAll(heap, table);
    expectWhole(heap);
  }
  for (const u64 bytes : {heap.capacity() + 1, (1ull << 47) + 16, ~0ull})
    EXPECT(!canAllocate(heap, bytes));
  expectWhole(heap);
}

// Above 8 GiB, offsets need more than 32 bits and the page maps have all four levels.
void aHugeHeapWorksToItsEnd() {
  const TestHeap heap(sized(9 * GiB, 256 * MiB));
  const DeviceArray<Block> table(sized(100000, 512));
  for (u32 round = 0; round < 2; ++round) churn(heap.handle, table, round, nullptr);
  EXPECT_EQ(heap.counters().failedMallocs, 0);
  EXPECT(expectDisjoint(heap, table) > 0);
  freeAll(heap, table);
  expectWhole(heap);
}

void racingDoubleFreesAreCounted() {
  const TestHeap heap(sized(512 * MiB, 32 * MiB));
  const u32 count = sized(4096, 256);
  for (const u32 size : {16u, 96u, 8192u, 40000u}) {
    const DeviceArray<Block> table(count), bystanders(64);
    allocateAll(heap, bystanders, size);
    allocateAll(heap, table, size);
    // Each block is freed by two neighbouring lanes, and by two more in a distant warp.
    launch(4 * count, [handle = heap.handle, blocks = table.data, count] __device__(u32 thread) {
      handle.free(blocks[thread / 2 % count].start);
    });
    EXPECT_EQ(heap.counters().mallocs - heap.counters().frees, bystanders.length);
    allocateAll(heap, table, size);
    freeAll(heap, bystanders);
    freeAll(heap, table);
  }
  expectWhole(heap, 4 * 3 * count);
}

void invalidFreesAreCounted() {
  const TestHeap heap(MiB), other(MiB);
  const DeviceArray<Block> table(2), foreign(1);
  allocateAll(other, foreign, 64);
  launch(1, [handle = heap.handle, blocks = table.data, stranger = foreign.data] __device__(u32) {
    blocks[0] = allocateFilled(handle, 64, 1);
    blocks[1] = allocateFilled(handle, 100000, 2);
    handle.free(blocks[0].start + 1);
    handle.free(blocks[0].start + 16);
    handle.free(blocks[1].start + 16);
    handle.free(blocks[1].start + 64 * KiB);
    handle.free(stranger->start);
    handle.free(reinterpret_cast<void*>(handle.address));
    handle.free(reinterpret_cast<void*>(handle.address + MiB));
  });
  EXPECT_EQ(heap.counters().frees, 0);
  freeAll(heap, table);
  freeAll(other, foreign);
  expectWhole(heap, 0, 7);
  expectWhole(other);
}

void nullsAndUnpreparedHeapsDoNothing() {
  const TestHeap heap(MiB);
  const DeviceArray<u64> zeros(8192);
  const DeviceArray<u32> served(1);
  launch(64, [handle = heap.handle, blank = zeros.data, result = served.data] __device__(u32) {
    const lazyfree::Heap none{0}, unprepared{u64(blank)};
    handle.free(nullptr);
    none.free(result);
    unprepared.free(result);
    if (handle.malloc(0) || none.malloc(16) || unprepared.malloc(16)) atomicAdd(result, 1u);
  });
  EXPECT_EQ(served.read()[0], 0);
  EXPECT(zeros.read() == std::vector<u64>(zeros.length));
  EXPECT_EQ(heap.counters().mallocs + heap.counters().failedMallocs, 0);
  expectWhole(heap);
}

void lanesOfAWarpUseDifferentHeaps() {
  const TestHeap even(sized(64 * MiB, MiB)), odd(sized(96 * MiB, 2 * MiB));
  const DeviceArray<Block> evens(sized(50000, 512)), odds(evens.length);
  launch(2 * evens.length, [a = even.handle, b = odd.handle, inA = evens.data,
                            inB = odds.data] __device__(u32 thread) {
    const lazyfree::Heap heap = thread % 2 ? b : a;
    Block brief = allocateFilled(heap, 256, ~thread);
    (thread % 2 ? inB : inA)[thread / 2] = allocateFilled(heap, 256, thread);
    verifyAndFree(heap, brief);
  });
  EXPECT_EQ(expectDisjoint(even, evens), evens.length);
  EXPECT_EQ(expectDisjoint(odd, odds), odds.length);
  freeAll(even, evens);
  freeAll(odd, odds);
  expectWhole(even);
  expectWhole(odd);
}

// Each kernel is small enough to leave the device room for the other.
void concurrentKernelsShareAHeap() {
  const TestHeap heap(sized(256 * MiB, 16 * MiB));
  const DeviceArray<Block> tables[] = {DeviceArray<Block>(sized(16384, 256)),
                                       DeviceArray<Block>(sized(16384, 256))};
  cudaStream_t streams[2];
  for (cudaStream_t& stream : streams) CUDA(cudaStreamCreate(&stream));
  for (u32 round = 0; round < sized(40, 4); ++round)
    churn(heap.handle, tables[round % 2], round, streams[round % 2]);
  const Counters counters = heap.counters();
  EXPECT_EQ(counters.failedMallocs, 0);
  EXPECT_EQ(expectDisjoint(heap, tables[0]) + expectDisjoint(heap, tables[1]),
            counters.mallocs - counters.frees);
  for (const auto& table : tables) freeAll(heap, table);
  expectWhole(heap);
  for (cudaStream_t stream : streams) CUDA(cudaStreamDestroy(stream));
}

// A few pages pass between multiprocessors and classes as fast as they can.
void ownersInQuickSuccessionSeeOnlyTheirOwnWrites() {
  const TestHeap heap(512 * KiB);
  const u32 threads = sized(32768, 512), steps = sized(200, 10);
  launch(threads, [handle = heap.handle, steps] __device__(u32 thread) {
    for (u32 step = 0; step < steps && thread % 32 == 0; ++step) {
      const u32 random = scramble(thread, step);
      Block block = allocateFilled(handle, 16 << random % 5, random);
      __nanosleep(random >> 22);
      verifyAndFree(handle, block);
    }
  });
  EXPECT_EQ(heap.counters().mallocs, threads / 32 * steps);
  expectWhole(heap);
}

int main(int argc, char** argv) {
#define SCENARIO(name) std::make_pair(#name, name)
  const auto scenarios = {SCENARIO(nullsAndUnpreparedHeapsDoNothing),
                          SCENARIO(invalidFreesAreCounted),
                          SCENARIO(racingDoubleFreesAreCounted),
                          SCENARIO(everySizeGetsTheSmallestClassThatFits),
                          SCENARIO(everyClassFillsTheHeap),
                          SCENARIO(aFullHeapServesWhatWasJustFreed),
                          SCENARIO(aBurstOfSmallBlocksLeavesOneLargeRun),
                          SCENARIO(burstsOpenNoMorePagesThanTheyFill),
                          SCENARIO(aSmallRequestBorrowsFromALargerClass),
                          SCENARIO(largeRequestsFillTheHeap),
                          SCENARIO(aHugeHeapWorksToItsEnd),
                          SCENARIO(lanesOfAWarpUseDifferentHeaps),
                          SCENARIO(concurrentKernelsShareAHeap),
                          SCENARIO(ownersInQuickSuccessionSeeOnlyTheirOwnWrites),
                          SCENARIO(churnInAHeapFarTooSmall),
                          SCENARIO(mixedSizesOverManyRounds)};
  small = argc > 1 && std::strcmp(argv[1], "--small") == 0;
  const char* only = argc > 1 + small ? argv[1 + small] : nullptr;
  u32 passed = 0;
  for (const auto& [name, scenario] : scenarios) {
    if (only != nullptr && std::strcmp(only, name) != 0) continue;
    std::printf("%s\n", name);
    std::fflush(stdout);
    const auto start = std::chrono::steady_clock::now();
    scenario();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::printf("  ok in %.2f s\n", taken.count());
    ++passed;
  }
  EXPECT(passed > 0);
  std::printf("%u passed\n", passed);
}
