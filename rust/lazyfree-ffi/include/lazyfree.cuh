// malloc and free inside CUDA kernels. Includes nothing, so NVRTC takes it as it is.
//
//   __global__ void work(lazyfree::Heap heap) {
//     void* block = heap.malloc(100);
//     heap.free(block);
//   }
//
// The contract with the host (layout 1). A heap is `bytes` of device memory, 256-byte aligned,
// from 64 KiB to 512 GiB. Words are unsigned, 64-bit and little-endian.
//   Prepare  Zero the first 8192 + bytes / 64 bytes. Then write word 0 = 0x4C5A465248500001
//            ("LZFRHP" and the layout number) and word 1 = bytes. Finish before any kernel uses it.
//   Handle   The address of word 0.
//   Count    Copy back the first 2304 bytes. From byte 256 lie 32 rows of 8 words. Summed modulo
//            2^64, the columns are: 0 mallocs that gave a block, 1 frees that took one back,
//            2 failed mallocs, 3 double frees, 4 invalid frees, 5 bytes in use (as rounded up),
//            6 and 7 zero. The sums are exact while no kernel is using the heap.
#ifndef LAZYFREE_CUH
#define LAZYFREE_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "lazyfree.cuh needs compute capability 7.0 or later: compile with -arch=sm_70 or above"
#endif

namespace lazyfree {
namespace detail {

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u64 kMagic = 0x4C5A465248500001ull;
constexpr u64 kMinHeapBytes = 64ull << 10, kMaxHeapBytes = 512ull << 30;
constexpr u32 kPageBytes = 32768, kGranuleBytes = 16, kGranules = kPageBytes / kGranuleBytes;
constexpr u32 kClasses = 19, kLargestClassBytes = 16384;
constexpr u32 kCounterRows = 32;
constexpr u32 kNone = ~0u;
// Every wait for another thread ends after this many rounds, so none can become a hang.
constexpr u32 kPatience = 1u << 16;

enum Counter { kMallocs, kFrees, kFailedMallocs, kDoubleFrees, kInvalidFrees, kBytesInUse };

// All zeros is an empty heap. A contended word has a cache line to itself.
struct Control {
  u64 magic, bytes, unused[30];
  u64 counters[kCounterRows][8];
  // Per class, signed: blocks live or asked for, less the blocks of its pages, promised ones too.
  // A class may open a page only while this is positive; otherwise room exists or is on its way.
  struct Line {
    u64 value, unused[15];
  } shortfall[kClasses],
      takenPages,   // never above the true number, so "full" is never a false alarm
      classPages,   // held or sought by classes; only steers placement
      soughtPages;  // sought by large requests right now; only steers placement
};

struct Page {
  // Tag << 32 | reservations. Tag 0: idle, or inside a run. 1 + class: cut into blocks.
  // kClasses + n: first of a run of n pages. A reservation pins a class's tag. Reserving adds
  // first and backs out if refused, so any page's count may be too high for a moment.
  u64 state, unused[3];
  // Set where a live block starts. A bit means the same address under every tag, which is why a
  // bad free cannot hit another block even while the page changes class.
  u64 live[kGranules / 64];
};

// A page costs its bytes, its record, and a little over one bit in each of the maps.
constexpr u32 kFixedBytes = 8192, kPageOverhead = sizeof(Page) + 4;
static_assert(sizeof(Control) + (kClasses + 1) * 4 * 8 + 256 <= kFixedBytes, "maps must fit");

__device__ inline u64 load(const u64* word) { return *static_cast<const volatile u64*>(word); }
__device__ inline u64 lowBits(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }
__device__ inline u32 lesser(u32 a, u32 b) { return a < b ? a : b; }
__device__ inline u32 lowestBit(u64 bits) { return __ffsll(bits) - 1; }
__device__ inline u32 tagOf(u64 state) { return u32(state >> 32); }
__device__ inline void backOff(u32 round) { __nanosleep(64u << lesser(round, 6)); }

// Spares every atomic a test for shared memory, and the code for it.
template <class T>
__device__ inline T* inGlobal(u64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

__device__ inline u32 laneId() {
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// The converged lanes. Other lanes can join them before the mask's last use, each with a mask of
// its own. The assembler takes a bare __activemask() to be the same in all lanes that run together,
// and then shuffles read lanes that are not there. The redundant bit hides where the mask came from.
__device__ inline u32 companions() { return __activemask() | 1u << laneId(); }

__device__ inline u32 warpId() {
  u32 sm, warp;
  asm volatile("mov.u32 %0, %%smid; mov.u32 %1, %%warpid;" : "=r"(sm), "=r"(warp));
  return warp * 1021 + sm;
}

// Converged lanes that pass the same `team` draw the same number, and so stay together.
__device__ inline u32 draw(u32 team) {
  u64 mixed = (u64(warpId() * 32 + team) << 32 | u32(clock64())) * 0x9E3779B97F4A7C15ull;
  return u32((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15ull >> 32);
}

// The position of the set bit that has `rank` set bits below it.
__device__ inline u32 nthBit(u64 bits, u32 rank) {
  u32 position = 0;
  for (u32 width = 32; width != 0; width /= 2)
    if (u32(__popcll(bits & lowBits(position + width))) <= rank) position += width;
  return position;
}

enum Order { kRelaxed, kAcquire, kRelease };

// atomicAdd, issued once for all the converged lanes that add the same amount to the same word.
// Each lane gets the value it would have seen had they gone one by one.
template <Order order = kRelaxed>
__device__ inline u64 addTogether(u64* word, i64 amount) {
  const u32 active = companions();
  const u32 peers = __match_any_sync(active, u64(word)) & __match_any_sync(active, amount);
  const u32 rank = __popcll(peers & lowBits(laneId()));
  __syncwarp(active);
  if (order == kRelease) __threadfence();
  u64 before = rank == 0 ? atomicAdd(word, u64(amount) * __popcll(peers)) : 0;
  if (order == kAcquire) __threadfence();
  __syncwarp(active);
  return __shfl_sync(active, before, lowestBit(peers)) + u64(amount) * rank;
}

// Classes run 16, 32, 48, 64, 96, 128, ... 6144, 8192, and then 16384.
__device__ inline u32 classOf(u32 bytes) {
  const u32 last = (bytes - 1) / kGranuleBytes;
  if (last < 4) return last;
  const u32 shift = 30 - __clz(last);
  return lesser(2 * shift + (last >> shift), kClasses - 1);
}

__device__ inline u32 granulesOf(u32 cls) {
  if (cls == kClasses - 1) return kLargestClassBytes / kGranuleBytes;
  return cls == 0 ? 1 : (2 + (cls + 1) % 2) << (cls - 1) / 2;
}

__device__ inline u32 blocksPerPage(u32 cls) { return kGranules / granulesOf(cls); }

// A set of pages, as a 64-way tree of bits: a bit above level 0 says that the word below it has a
// member. The upper levels lag while an update is under way and are exact once all have returned.
struct PageMap {
  u64* words;
  u32 pages;
  u64 invert;  // all ones where zeroed memory has to mean "every page"

  __device__ u32 bitsAt(u32 level) const { return ((pages - 1) >> 6 * level) + 1; }

  __device__ u64* wordAt(u32 level, u32 index) const {
    for (u32 below = 0; below < level; ++below) index += bitsAt(below + 1);
    return words + index;
  }

  __device__ u64 decode(u32 level, u32 index, u64 raw) const {
    return (raw ^ invert) & lowBits(bitsAt(level) - index * 64);
  }

  __device__ u64 members(u32 level, u32 index) const {
    return decode(level, index, load(wordAt(level, index)));
  }

  __device__ bool has(u32 level, u32 bit) const { return members(level, bit / 64) >> bit % 64 & 1; }

  // Returns the word's members before the change, and notes if it became or ceased to be empty.
  __device__ u64 write(u32 level, u32 index, u64 mask, bool member, bool& flipped) const {
    u64* word = wordAt(level, index);
    const u64 raw = member == (invert == 0) ? atomicOr(word, mask) : atomicAnd(word, ~mask);
    const u64 before = decode(level, index, raw);
    flipped |= (before == 0) != ((member ? before | mask : before & ~mask) == 0);
    return before;
  }

  // Makes a bit agree with `truth`. Whoever changes the truth calls this, and whoever writes the
  // bit looks again afterwards, so a stale write never stands.
  template <class Truth>
  __device__ bool mirror(u32 level, u32 bit, Truth truth) const {
    for (bool flipped = false;;) {
      __threadfence();
      const bool member = truth();
      if (member == has(level, bit)) return flipped;
      write(level, bit / 64, 1ull << bit % 64, member, flipped);
    }
  }

  __device__ void summarise(u32 index) const {
    for (u32 level = 1; bitsAt(level) > 1; ++level, index /= 64)
      if (!mirror(level, index, [&] { return members(level - 1, index) != 0; })) return;
  }

  __device__ u64 update(u32 index, u64 mask, bool member) const {
    bool flipped = false;
    const u64 before = write(0, index, mask, member, flipped);
    if (flipped) summarise(index);
    return before;
  }

  // A random member from `floor` up, so that searchers spread out. kNone at a dead end.
  __device__ u32 pick(u32 floor, u32 random) const {
    u32 level = 0, index = 0;
    while (bitsAt(level + 1) > 1) ++level;
    for (;; --level, random *= 0x9E3779B1u) {
      const u32 lowest = floor >> 6 * level;
      u64 choices = members(level, index);
      if (lowest / 64 == index) choices &= ~lowBits(lowest % 64);
      if (choices == 0) return kNone;
      index = index * 64 + nthBit(choices, __umulhi(random, __popcll(choices)));
      if (level == 0) return index;
    }
  }

  // The first page from `page` up, and below `end`, whose membership is `member`; else `end`.
  __device__ u32 next(u32 page, u32 end, bool member) const {
    for (; page < end; page = (page | 63) + 1) {
      const u64 bits = (members(0, page / 64) ^ (member ? 0 : ~0ull)) >> page % 64;
      if (bits != 0) return lesser(page + lowestBit(bits), end);
    }
    return end;
  }
};

// One thread's view of a heap: Control, the maps, a Page record each, and the pages themselves.
// Ownership passes only through atomics on the idle map's level 0, Page::state and Page::live,
// with a fence on either side. Everything else guides the search.
class Arena {
 public:
  __device__ explicit Arena(u64 address) : control(inGlobal<Control>(address)) {
    if (address == 0 || control->magic != kMagic) return;
    const u64 bytes = control->bytes;
    if (bytes < kMinHeapBytes || bytes > kMaxHeapBytes) return;
    pages = u32((bytes - kFixedBytes) / (kPageBytes + kPageOverhead));
    data = (address + kFixedBytes + u64(pages) * kPageOverhead) & ~255ull;
  }

  __device__ void* allocate(u64 bytes) const {
    if (pages == 0 || bytes == 0) return nullptr;
    u64 block = 0, size = 0;
    if (bytes <= kLargestClassBytes) {
      // With no page left for its own class, a request borrows from a larger one that has room.
      const u32 own = classOf(u32(bytes));
      for (u32 cls = own; cls < kClasses && block == 0; ++cls) {
        if (cls == own || i64(load(shortfall(cls))) < 0) block = takeBlock(cls);
        size = granulesOf(cls) * kGranuleBytes;
      }
    } else if (bytes <= u64(pages) * kPageBytes) {
      size = (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
      block = takeRun(u32(size / kPageBytes));
    }
    __threadfence();  // the last owner's accesses come before the caller's
    count(block != 0 ? kMallocs : kFailedMallocs, 1);
    if (block != 0) count(kBytesInUse, size);
    return reinterpret_cast<void*>(block);
  }

  __device__ void release(u64 block) const {
    if (pages == 0 || block == 0) return;
    const u64 offset = block - data;
    if (offset >= u64(pages) * kPageBytes || offset % kGranuleBytes != 0)
      return count(kInvalidFrees, 1);
    const u32 page = u32(offset / kPageBytes), granule = u32(offset % kPageBytes) / kGranuleBytes;
    const u64 bit = 1ull << granule % 64;
    __threadfence();  // the caller's accesses come before the next owner's
    if ((atomicAnd(&record(page).live[granule / 64], ~bit) & bit) == 0)
      return count(couldStartBlock(page, granule) ? kDoubleFrees : kInvalidFrees, 1);
    const u32 tag = unreserve(page);
    if (tag <= kClasses) {
      addTogether(shortfall(tag - 1), -1);
    } else {
      atomicAnd(&record(page).state, lowBits(32));
      returnPages(page, tag - kClasses);
    }
    count(kFrees, 1);
    count(kBytesInUse, tag <= kClasses ? -i64(granulesOf(tag - 1) * kGranuleBytes)
                                       : -i64(tag - kClasses) * kPageBytes);
  }

 private:
  Control* control;
  u32 pages = 0;  // stays 0 unless the handle names a prepared heap
  u64 data = 0;

  __device__ Page& record(u32 page) const { return (inGlobal<Page>(data) - pages)[page]; }
  __device__ u64* shortfall(u32 cls) const { return &control->shortfall[cls].value; }
  __device__ u32 idleCount() const { return pages - u32(load(&control->takenPages.value)); }
  __device__ PageMap idlePages() const { return {mapWords(kClasses), pages, ~0ull}; }
  __device__ PageMap pagesWithRoom(u32 cls) const { return {mapWords(cls), pages, 0}; }

  __device__ u64* mapWords(u32 map) const {
    return reinterpret_cast<u64*>(control + 1) + map * (pages / 63 + 4);
  }

  __device__ void count(Counter counter, i64 amount) const {
    addTogether(&control->counters[warpId() % kCounterRows][counter], amount);
  }

  // Tells a double free from a pointer into the middle of something.
  __device__ bool couldStartBlock(u32 page, u32 granule) const {
    u32 head = page, tag;
    while ((tag = tagOf(load(&record(head).state))) == 0 && head > 0 && !idlePages().has(0, head))
      --head;
    if (tag > kClasses && page - head < tag - kClasses) return head == page && granule == 0;
    if (tag == 0 || head != page) return true;
    return granule % granulesOf(tag - 1) == 0 && granule + granulesOf(tag - 1) <= kGranules;
  }

  // ---- Whole pages. Runs grow from the bottom and classes from the top, out of their way.

  __device__ void markIdle(u32 page, u32 end) const {
    for (; page < end; page = (page | 63) + 1)
      idlePages().update(page / 64, lowBits(end - page) << page % 64, true);
  }

  // Takes all of the pages or none.
  __device__ bool claimPages(u32 first, u32 length) const {
    for (u32 page = first, end = first + length; page < end; page = (page | 63) + 1) {
      const u64 wanted = lowBits(end - page) << page % 64;
      const u64 won = idlePages().update(page / 64, wanted, false) & wanted;
      if (won == wanted) continue;
      __threadfence();
      if (won != 0) idlePages().update(page / 64, won, true);
      markIdle(first, page);
      return false;
    }
    __threadfence();
    addTogether(&control->takenPages.value, length);
    return true;
  }

  __device__ void returnPages(u32 first, u32 length) const {
    addTogether(&control->takenPages.value, -i64(length));
    __threadfence();
    markIdle(first, first + length);
  }

  __device__ u32 findRun(u32 page, u32 length) const {
    while ((page = idlePages().next(page, pages, true)) + length <= pages) {
      const u32 end = idlePages().next(page, page + length, false);
      if (end == page + length) return page;
      page = end;
    }
    return kNone;
  }

  // First fit, except that simultaneous requests start apart and so seldom want the same pages.
  __device__ u64 takeRun(u32 length) const {
    if (idleCount() < length) return 0;
    u64* sought = &control->soughtPages.value;
    const u64 ahead = addTogether(sought, length);
    u32 page = kNone, from = u32(ahead % (pages / length * length));
    for (u32 round = 0, refusals = 0; round < kPatience && idleCount() >= length; ++round) {
      page = findRun(from, length);
      if (page != kNone && claimPages(page, length)) break;
      const u64 rivals = load(sought) / length;
      const u32 first = page == kNone && from == 0 ? kNone : findRun(0, length);
      page = kNone;
      from = 0;
      if (first != kNone) {
        const u32 places = (pages - first) / length;
        from = first + draw(laneId()) % (rivals < places ? u32(rivals) : places) * length;
      } else if (++refusals > (rivals > 1 ? 4 : 1)) {
        break;
      } else {
        backOff(4 + refusals);  // a rival's half-made claim may be hiding the run
      }
    }
    addTogether(sought, -i64(length));
    if (page == kNone) return 0;
    atomicAdd(&record(page).state, u64(kClasses + length) << 32 | 1);
    __threadfence();
    atomicOr(&record(page).live[0], 1ull);
    return data + u64(page) * kPageBytes;
  }

  // The nth page that classes hold is sought among the top n, which keeps them packed.
  __device__ u32 takePage() const {
    u64* held = &control->classPages.value;
    const u64 ticket = addTogether(held, 1);
    u32 page = ticket < pages ? pages - 1 - u32(ticket) : kNone;
    for (u32 round = 0; round < kPatience; ++round) {
      if (page != kNone && claimPages(page, 1)) return page;
      if (idleCount() == 0) break;
      if (round >= 8) backOff(round - 8);
      const u64 reach = load(held) + (lowBits(lesser(round, 32)) >> 6);
      page = idlePages().pick(reach < pages ? pages - u32(reach) : 0, draw(laneId()));
    }
    addTogether(held, -1);
    return kNone;
  }

  // ---- Blocks of one class.

  __device__ bool hasRoom(u64 state, u32 cls) const {
    return tagOf(state) == cls + 1 && u32(state) < blocksPerPage(cls);
  }

  __device__ void advertise(u32 page, u32 cls) const {
    const PageMap map = pagesWithRoom(cls);
    if (map.mirror(0, page, [&] { return hasRoom(load(&record(page).state), cls); }))
      map.summarise(page / 64);
  }

  // Returns how many reservations came before this one, or kNone if the page has no room.
  __device__ u32 reserve(u32 page, u32 cls) const {
    if (!hasRoom(load(&record(page).state), cls)) return kNone;
    const u64 before = addTogether<kAcquire>(&record(page).state, 1);
    const u32 owner = tagOf(before) - 1;
    if (owner < kClasses && u32(before) + 1 == blocksPerPage(owner)) advertise(page, owner);
    if (hasRoom(before, cls)) return u32(before);
    unreserve(page);
    return kNone;
  }

  // Drops a reservation and returns the page's tag. The last one out makes the page idle.
  __device__ u32 unreserve(u32 page) const {
    u64* state = &record(page).state;
    const u64 before = addTogether<kRelease>(state, -1);
    const u32 cls = tagOf(before) - 1;
    if (cls >= kClasses) return tagOf(before);
    const bool last = u32(before) == 1 && atomicCAS(state, before - 1, 0ull) == before - 1;
    if (last) {
      addTogether(&control->classPages.value, -1);
      returnPages(page, 1);
      addTogether(shortfall(cls), blocksPerPage(cls));  // last, so that waiters see the page first
    }
    if (last || u32(before) == blocksPerPage(cls)) advertise(page, cls);
    return tagOf(before);
  }

  // Gives the class one more page, with `reserved` blocks spoken for, if it is still short of one.
  __device__ u32 openPage(u32 cls, u32 reserved) const {
    const i64 blocks = blocksPerPage(cls);
    const u32 page = i64(addTogether<kAcquire>(shortfall(cls), -blocks)) > 0 ? takePage() : kNone;
    if (page == kNone) {
      addTogether(shortfall(cls), blocks);
      return kNone;
    }
    const u64 opened = u64(cls + 1) << 32 | reserved;
    if (hasRoom(atomicAdd(&record(page).state, opened) + opened, cls)) advertise(page, cls);
    return page;
  }

  // Converged lanes of a class form teams of up to a page's worth, and each team opens one page.
  __device__ u32 openPageTogether(u32 cls, u32& place) const {
    const u32 active = companions(), blocks = blocksPerPage(cls);
    const u32 peers = __match_any_sync(active, u64(shortfall(cls)));
    const u32 rank = __popcll(peers & lowBits(laneId()));
    place = rank % blocks;
    const u32 page = place == 0 ? openPage(cls, lesser(__popcll(peers) - rank, blocks)) : kNone;
    __syncwarp(active);
    return __shfl_sync(active, page, nthBit(peers, rank - place));
  }

  // The caller holds a reservation, so the page has a clear bit for it.
  __device__ u64 markLive(u32 page, u32 cls, u32 guess) const {
    const u32 stride = granulesOf(cls), end = blocksPerPage(cls) * stride;
    for (u32 granule = guess * stride;;) {
      const u32 base = granule / 64 * 64;
      const u64 bit = 1ull << granule % 64, seen = atomicOr(&record(page).live[base / 64], bit);
      if ((seen & bit) == 0) return data + u64(page) * kPageBytes + granule * kGranuleBytes;
      u64 starts = 1ull << granule % 64 % stride;
      for (u32 span = stride; span < 64; span *= 2) starts |= starts << span;
      const u64 clear = starts & ~seen & lowBits(end - base);
      granule = clear != 0 ? base + nthBit(clear, __umulhi(draw(laneId()), __popcll(clear)))
                           : (base + 63 + stride) / stride * stride;
      if (granule >= end) granule = 0;
    }
  }

  // Withdraws a request if no page is idle and the others will use up the class without it.
  __device__ bool withdraw(u32 cls) const {
    addTogether<kAcquire>(shortfall(cls), -1);
    const bool full = idleCount() == 0;
    __threadfence();
    if (full && i64(load(shortfall(cls))) >= 0) return true;
    addTogether(shortfall(cls), 1);
    return false;
  }

  __device__ u64 takeBlock(u32 cls) const {
    bool scarce = i64(addTogether(shortfall(cls), 1)) >= 0;
    // Lanes try a page together, and in smaller teams each time that it cannot hold them all.
    u32 team = lesser(blocksPerPage(cls), 32), page = kNone, place = kNone;
    for (u32 round = 0; round < kPatience; ++round) {
      const bool full = scarce && idleCount() == 0;
      if (scarce && !full && (page = openPageTogether(cls, place)) != kNone) break;
      page = pagesWithRoom(cls).pick(0, draw(laneId() / team));
      if (page != kNone) {
        if ((place = reserve(page, cls)) != kNone) break;
        page = kNone;
        team = (team + 1) / 2;
      } else {
        if (full && withdraw(cls)) return 0;
        backOff(round);
      }
      scarce = i64(load(shortfall(cls))) > 0;
    }
    if (page != kNone) return markLive(page, cls, place);
    addTogether(shortfall(cls), -1);
    return 0;
  }
};

// Out of line, so that a kernel with many calls holds one copy of each.
static __device__ __noinline__ void* allocate(u64 heap, u64 bytes) {
  return Arena(heap).allocate(bytes);
}
static __device__ __noinline__ void release(u64 heap, u64 block) { Arena(heap).release(block); }

}  // namespace detail

/// A kernel heap. Pass it to kernels by value: it is one 64-bit device address and nothing else.
/// Any threads of any kernels on the heap's device may call it at once, converged or not.
struct Heap {
  unsigned long long address;

  /// Returns an uninitialised block aligned to 16 bytes or more, which lives until it is freed.
  /// Returns null if there is no room, if `bytes` is 0, or if the heap was never prepared.
  __device__ void* malloc(unsigned long long bytes) const {
    return detail::allocate(address, bytes);
  }

  /// Gives a block back, from any thread or kernel. Null is ignored. Any other pointer that does
  /// not start a live block of this heap is counted as a double or invalid free, and ignored.
  __device__ void free(const void* pointer) const {
    detail::release(address, reinterpret_cast<detail::u64>(pointer));
  }
};

static_assert(sizeof(Heap) == 8, "hosts pass the handle as one 64-bit integer");

}  // namespace lazyfree

#endif  // LAZYFREE_CUH
