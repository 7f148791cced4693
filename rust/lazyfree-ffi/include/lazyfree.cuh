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
// Kernels compiled with different releases of this header may share a heap of one layout.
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
// The first classes, up to 768 bytes, have more blocks in a page than a warp has lanes.
constexpr u32 kSharedClasses = 11;
constexpr u32 kNoticesPerPage = 3;
constexpr u32 kCounterRows = 32, kMapLevels = 4;
constexpr u32 kNone = ~0u;
// Every wait for another thread ends after this many rounds, so none can become a hang.
constexpr u32 kPatience = 1u << 16;
// The same for the notice of a new page, which a request can do without.
constexpr u32 kNoticePatience = 256;

enum Counter { kMallocs, kFrees, kFailedMallocs, kDoubleFrees, kInvalidFrees, kBytesInUse };

// All zeros is an empty heap. A contended word has a cache line to itself.
struct Control {
  u64 magic, bytes, unused[14];
  // Per shared class: numbers the requests for a new page. Each page's worth of them is a party.
  u64 tickets[16];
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
  u64 state;
  // Nothing to do with this page: party number + 1 << 32 | the page that was opened for that party.
  u64 notices[kNoticesPerPage];
  // Set where a live block starts. A bit means the same address under every tag, which is why a
  // bad free cannot hit another block even while the page changes class.
  u64 live[kGranules / 64];
};

// A page costs its bytes, its record, and a little over one bit in each of the maps.
constexpr u32 kFixedBytes = 8192, kPageOverhead = sizeof(Page) + 4;
static_assert(sizeof(Control) + (kClasses + 1) * 4 * 8 + 256 <= kFixedBytes, "maps must fit");

// The words that these name are in global memory, where a generic address is also a global one.
__device__ inline u64 load(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

__device__ inline void store(u64* word, u64 value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

// Acquires and releases, but unlike __threadfence() lets a later load pass an earlier store.
__device__ inline void handOver() { asm volatile("fence.acq_rel.gpu;" : : : "memory"); }

// An atomic that acquires costs far less than one followed by a fence.
__device__ inline u64 acquireAdd(u64* word, u64 amount) {
  u64 before;
  asm volatile("atom.acquire.gpu.global.add.u64 %0, [%1], %2;"
               : "=l"(before) : "l"(word), "l"(amount) : "memory");
  return before;
}

__device__ inline u64 acquireOr(u64* word, u64 bits) {
  u64 before;
  asm volatile("atom.acquire.gpu.global.or.b64 %0, [%1], %2;"
               : "=l"(before) : "l"(word), "l"(bits) : "memory");
  return before;
}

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

__device__ inline u32 rankIn(u32 lanes) { return __popc(lanes & u32(lowBits(laneId()))); }

// Those of the `active` lanes that name the same word.
__device__ inline u32 sharersOf(u32 active, const u64* word) {
  return __match_any_sync(active, u64(word));
}

enum Order { kRelaxed, kAcquire };

// atomicAdd, issued once for all the `active` lanes that name the same word. They must add the same
// amount. Each lane gets the value it would have seen had they gone one by one.
template <Order order = kRelaxed>
__device__ inline u64 addTogether(u64* word, i64 amount, u32 active = companions()) {
  const u32 peers = sharersOf(active, word), rank = rankIn(peers);
  const u64 sum = u64(amount) * __popc(peers);
  __syncwarp(active);
  u64 before = 0;
  if (rank == 0) before = order == kAcquire ? acquireAdd(word, sum) : atomicAdd(word, sum);
  __syncwarp(active);
  return __shfl_sync(active, before, lowestBit(peers)) + u64(amount) * rank;
}

// One of the converged lanes that have the same `word` and `kind` acts for all, given their number.
template <class Action>
__device__ inline void onceFor(const u64* word, u64 kind, Action action) {
  const u32 active = companions();
  const u32 peers = sharersOf(active, word) & __match_any_sync(active, kind);
  __syncwarp(active);
  if (rankIn(peers) == 0) action(u64(__popc(peers)));
  __syncwarp(active);
}

// Adds any amount for each converged lane, and does not wait for the result.
__device__ inline void tally(u64* word, i64 amount) {
  onceFor(word, amount, [&](u64 lanes) { atomicAdd(word, amount * lanes); });
}

// Sets (and acquires) or clears one bit for each `active` lane, and returns the word as it was.
// Atomics on one word take turns, so lanes that all have different bits of one word go as one.
template <bool set>
__device__ inline u64 flipTogether(u64* word, u64 bit, u32 active) {
  u32 leader = laneId();
#if __CUDA_ARCH__ >= 800
  if (sharersOf(active, word) == active) {
    const u64 low = __reduce_or_sync(active, u32(bit));
    const u64 high = __reduce_or_sync(active, u32(bit >> 32));
    if (__popcll(high << 32 | low) == __popc(active)) {
      bit = high << 32 | low;
      leader = lowestBit(active);
    }
  }
#endif
  const u64 before = leader != laneId() ? 0 : set ? acquireOr(word, bit) : atomicAnd(word, ~bit);
  __syncwarp(active);
  return __shfl_sync(active, before, leader);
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

__device__ inline bool hasRoom(u64 state, u32 cls) {
  return tagOf(state) == cls + 1 && u32(state) < blocksPerPage(cls);
}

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

  __device__ u32 topLevel() const { return (bitsAt(1) > 1) + (bitsAt(2) > 1) + (bitsAt(3) > 1); }

  // Returns the word's members before the change.
  __device__ u64 write(u32 level, u32 index, u64 mask, bool member) const {
    u64* word = wordAt(level, index);
    const u64 raw = member == (invert == 0) ? atomicOr(word, mask) : atomicAnd(word, ~mask);
    return decode(level, index, raw);
  }

  // Corrects the bits above a page, and its own unless `state` is null, and says if any was wrong.
  // Whoever changes a bit or what it stands for calls this, after a __threadfence() each time,
  // until none is. So a stale write never stands. Everything is read in one round trip.
  __device__ bool mend(u32 page, const u64* state, u32 cls) const {
    // Otherwise each caller's loop would keep every level's address and mask in registers.
    PageMap map = *this;
    asm volatile("" : "+r"(page), "+r"(map.pages));
    const u32 top = map.topLevel();
    const u64 now = state != nullptr ? load(state) : 0;
    u64 seen[kMapLevels];
#pragma unroll
    for (u32 level = 0; level < kMapLevels; ++level)
      seen[level] = level <= top ? load(map.wordAt(level, page >> 6 * level >> 6)) : 0;
    bool wrong = false, member = hasRoom(now, cls);
#pragma unroll
    for (u32 level = 0; level < kMapLevels && level <= top; ++level, page /= 64) {
      const u64 bit = 1ull << page % 64;
      u64 word = map.decode(level, page / 64, seen[level]);
      if ((level > 0 || state != nullptr) && ((word & bit) != 0) != member) {
        map.write(level, page / 64, bit, member);
        word ^= bit;
        wrong = true;
      }
      member = word != 0;
    }
    return wrong;
  }

  __device__ bool mendAbove(u32 page) const { return mend(page, nullptr, 0); }

  __device__ u64 update(u32 index, u64 mask, bool member) const {
    const u64 before = write(0, index, mask, member);
    if ((before == 0) != ((member ? before | mask : before & ~mask) == 0)) {
      do __threadfence();
      while (mendAbove(index * 64));
    }
    return before;
  }

  // A random member from `floor` up, so that searchers spread out. kNone at a dead end.
  __device__ u32 pick(u32 floor, u32 random) const {
    for (u32 level = topLevel(), index = 0;; --level, random *= 0x9E3779B1u) {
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
// released on one side and acquired on the other. Everything else guides the search.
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
    if (block == 0) {
      count(kFailedMallocs);
      return nullptr;
    }
    onceFor(&control->magic, size, [&](u64 lanes) {
      atomicAdd(counter(kMallocs), lanes);
      atomicAdd(counter(kBytesInUse), lanes * size);
    });
    return reinterpret_cast<void*>(block);
  }

  __device__ void release(u64 block) const {
    if (pages == 0 || block == 0) return;
    const u64 offset = block - data;
    if (offset >= u64(pages) * kPageBytes || offset % kGranuleBytes != 0)
      return count(kInvalidFrees);
    const u32 page = u32(offset / kPageBytes), granule = u32(offset % kPageBytes) / kGranuleBytes;
    const u64 bit = 1ull << granule % 64;
    // The caller's accesses come before the next owner's, whichever of these lanes acts for it.
    const u32 active = companions();
    __syncwarp(active);
    handOver();
    const bool live = flipTogether<false>(&record(page).live[granule / 64], bit, active) & bit;
    const u32 owners = __ballot_sync(active, live);
    if (!live) return count(couldStartBlock(page, granule) ? kDoubleFrees : kInvalidFrees);
    const u32 tag = unreserve(page, owners);
    if (tag > kClasses) {
      atomicAnd(&record(page).state, lowBits(32));
      returnPages(page, tag - kClasses);
    }
    onceFor(&control->magic, tag, [&](u64 lanes) {
      const u64 size =
          tag > kClasses ? u64(tag - kClasses) * kPageBytes : granulesOf(tag - 1) * kGranuleBytes;
      if (tag <= kClasses) atomicAdd(shortfall(tag - 1), 0 - lanes);
      atomicAdd(counter(kFrees), lanes);
      atomicAdd(counter(kBytesInUse), 0 - lanes * size);
    });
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

  __device__ u64* counter(Counter column) const {
    return &control->counters[warpId() % kCounterRows][column];
  }

  __device__ void count(Counter column) const { tally(counter(column), 1); }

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
    tally(&control->takenPages.value, length);
    return true;
  }

  __device__ void returnPages(u32 first, u32 length) const {
    tally(&control->takenPages.value, -i64(length));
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
    const u64 ahead = addTogether(sought, length, __match_any_sync(companions(), length));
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
    tally(sought, -i64(length));
    if (page == kNone) return 0;
    atomicAdd(&record(page).state, u64(kClasses + length) << 32 | 1);
    __threadfence();
    atomicOr(&record(page).live[0], 1ull);
    return data + u64(page) * kPageBytes;
  }

  // The nth page that classes hold is sought among the top n, which keeps them packed. If it was
  // the last in its word of the idle map, the caller has to mend the levels above.
  __device__ u32 takePage(bool& mendIdle) const {
    u64* held = &control->classPages.value;
    const u64 ticket = addTogether(held, 1);
    u32 page = ticket < pages ? pages - 1 - u32(ticket) : kNone;
    for (u32 round = 0; round < kPatience; ++round) {
      const u64 bit = 1ull << page % 64;
      const u64 idle = page != kNone ? idlePages().write(0, page / 64, bit, false) : 0;
      if ((idle & bit) != 0) {
        mendIdle = idle == bit;
        handOver();
        tally(&control->takenPages.value, 1);
        return page;
      }
      if (idleCount() == 0) break;
      if (round >= 8) backOff(round - 8);
      const u64 reach = load(held) + (lowBits(lesser(round, 32)) >> 6);
      page = idlePages().pick(reach < pages ? pages - u32(reach) : 0, draw(laneId()));
    }
    tally(held, -1);
    return kNone;
  }

  // ---- Blocks of one class.

  // Brings the class's map, the idle map's upper levels, or both, up to date for a page.
  __device__ void settle(u32 page, u32 cls, bool mendRoom, bool mendIdle) const {
    while (mendRoom || mendIdle) {
      __threadfence();
      if (mendRoom) mendRoom = pagesWithRoom(cls).mend(page, &record(page).state, cls);
      if (mendIdle) mendIdle = idlePages().mendAbove(page);
    }
  }

  // Returns how many reservations came before this one, or kNone if the page has no room.
  __device__ u32 reserve(u32 page, u32 cls) const {
    const u64 before = addTogether<kAcquire>(&record(page).state, 1);
    const u32 owner = tagOf(before) - 1;
    settle(page, owner, owner < kClasses && u32(before) + 1 == blocksPerPage(owner), false);
    if (hasRoom(before, cls)) return u32(before);
    unreserve(page, companions());
    return kNone;
  }

  // Drops a reservation for each `active` lane, and returns the page's tag. The last one out makes
  // the page idle.
  __device__ u32 unreserve(u32 page, u32 active) const {
    u64* state = &record(page).state;
    const u64 before = addTogether(state, -1, active);
    const u32 cls = tagOf(before) - 1;
    if (cls >= kClasses) return tagOf(before);
    const bool last = u32(before) == 1 && atomicCAS(state, before - 1, 0ull) == before - 1;
    bool mendIdle = false;
    if (last) {
      onceFor(&control->magic, 0, [&](u64 lanes) {
        atomicAdd(&control->classPages.value, 0 - lanes);
        atomicAdd(&control->takenPages.value, 0 - lanes);
      });
      handOver();
      const u64 idle = idlePages().write(0, page / 64, 1ull << page % 64, true);
      tally(shortfall(cls), blocksPerPage(cls));  // last, so that waiters count the page first
      mendIdle = idle == 0;
    }
    settle(page, cls, last || u32(before) == blocksPerPage(cls), mendIdle);
    return tagOf(before);
  }

  // Gives the class one more page, with `reserved` blocks spoken for, if it is still short of one.
  // The caller settles it.
  __device__ u32 openPage(u32 cls, u32 reserved, bool& mendIdle) const {
    const i64 blocks = blocksPerPage(cls);
    const bool wanted = i64(addTogether<kAcquire>(shortfall(cls), -blocks)) > 0;
    const u32 page = wanted ? takePage(mendIdle) : kNone;
    if (page == kNone) {
      tally(shortfall(cls), blocks);
      return kNone;
    }
    acquireAdd(&record(page).state, u64(cls + 1) << 32 | reserved);  // before the caller's notice
    return page;
  }

  // Converged lanes of a class form teams of up to a page's worth, and each team opens one page.
  __device__ u32 openPageTogether(u32 cls, u32& place) const {
    const u32 active = companions(), blocks = blocksPerPage(cls);
    const u32 peers = sharersOf(active, shortfall(cls)), rank = rankIn(peers);
    place = rank % blocks;
    const u32 team = lesser(__popc(peers) - rank, blocks);
    bool mendIdle = false;
    const u32 page = place == 0 ? openPage(cls, team, mendIdle) : kNone;
    settle(page, cls, page != kNone && team < blocks, mendIdle);
    __syncwarp(active);
    return __shfl_sync(active, page, nthBit(peers, rank - place));
  }

  // The caller holds a reservation, so the page has a clear bit for it.
  __device__ u64 markLive(u32 page, u32 cls, u32 guess) const {
    const u32 stride = granulesOf(cls), end = blocksPerPage(cls) * stride;
    u32 granule = guess * stride;
    u64* live = record(page).live;
    u64 seen = flipTogether<true>(&live[granule / 64], 1ull << granule % 64, companions());
    while ((seen >> granule % 64 & 1) != 0) {
      const u32 base = granule / 64 * 64;
      u64 starts = 1ull << granule % 64 % stride;
      for (u32 span = stride; span < 64; span *= 2) starts |= starts << span;
      const u64 clear = starts & ~seen & lowBits(end - base);
      granule = clear != 0 ? base + nthBit(clear, __umulhi(draw(laneId()), __popcll(clear)))
                           : (base + 63 + stride) / stride * stride;
      if (granule >= end) granule = 0;
      seen = acquireOr(&live[granule / 64], 1ull << granule % 64);
    }
    return data + u64(page) * kPageBytes + granule * kGranuleBytes;
  }

  __device__ u64* noticeFor(u32 cls, u32 party) const {
    const u32 each = pages * kNoticesPerPage / kSharedClasses, index = cls * each + party % each;
    return &record(index / kNoticesPerPage).notices[index % kNoticesPerPage];
  }

  // The page that was opened for a party. kNone if none was, or a later party's notice is there.
  __device__ u32 awaitNotice(u32 cls, u32 party) const {
    const u64* notice = noticeFor(cls, party);
    for (u32 round = 0; round < kNoticePatience; ++round) {
      const u64 seen = load(notice);
      const int ahead = int(tagOf(seen) - (party + 1));
      if (ahead >= 0) return ahead == 0 ? u32(seen) : kNone;
    }
    return kNone;
  }

  // In a burst, warps would crowd onto each new page as it appeared. So they take tickets, and the
  // first of each party opens a page and tells the rest. A notice is only a hint: each lane still
  // reserves its place, and gets 0 if that fails.
  __device__ u64 takeWithParty(u32 cls) const {
    const u32 active = companions(), blocks = blocksPerPage(cls);
    const u64 ticket = addTogether(&control->tickets[cls], 1, active);
    const u32 party = u32(ticket / blocks);
    const bool first = ticket % blocks == 0;
    u32 page = kNone;
    bool mendIdle = false;
    if (first) {
      page = openPage(cls, 1, mendIdle);
      store(noticeFor(cls, party), u64(party + 1) << 32 | page);
      atomicMax(&control->tickets[cls], ticket + blocks);  // nobody joins from now on
    }
    __syncwarp(active);
    if (!first) page = awaitNotice(cls, party);
    const u32 place = page == kNone ? kNone : first ? 0 : reserve(page, cls);
    __syncwarp(active);
    if (place == kNone) return 0;
    const u64 block = markLive(page, cls, place);
    settle(page, cls, first, mendIdle);
    return block;
  }

  // Withdraws a request if no page is idle and the others will use up the class without it.
  __device__ bool withdraw(u32 cls) const {
    addTogether<kAcquire>(shortfall(cls), -1);
    const bool full = idleCount() == 0;
    __threadfence();
    if (full && i64(load(shortfall(cls))) >= 0) return true;
    tally(shortfall(cls), 1);
    return false;
  }

  __device__ u64 takeBlock(u32 cls) const {
    const PageMap rooms = pagesWithRoom(cls);
    // These three round trips overlap.
    const u64 advertised = cls < kSharedClasses ? rooms.members(rooms.topLevel(), 0) : 0;
    const u32 idle = cls < kSharedClasses ? idleCount() : 0;
    bool scarce = i64(addTogether(shortfall(cls), 1)) >= 0;
    // The first test also makes sure that the heap has a notice for each shared class.
    if (idle * kNoticesPerPage >= kSharedClasses && (scarce || advertised == 0)) {
      if (const u64 block = takeWithParty(cls)) return block;
      scarce = i64(load(shortfall(cls))) > 0;
    }
    // Lanes try a page together, and in smaller teams each time that it cannot hold them all.
    u32 team = lesser(blocksPerPage(cls), 32), page = kNone, place = kNone;
    for (u32 round = 0; round < kPatience; ++round) {
      const bool full = scarce && idleCount() == 0;
      if (scarce && !full && (page = openPageTogether(cls, place)) != kNone) break;
      page = rooms.pick(0, draw(laneId() / team));
      if (page != kNone) {
        if (hasRoom(load(&record(page).state), cls) && (place = reserve(page, cls)) != kNone) break;
        page = kNone;
        team = (team + 1) / 2;
      } else {
        if (full && withdraw(cls)) return 0;
        backOff(round);
      }
      scarce = i64(load(shortfall(cls))) > 0;
    }
    if (page != kNone) return markLive(page, cls, place);
    tally(shortfall(cls), -1);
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
