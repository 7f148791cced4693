// ---- Sets of pages: the idle ones, and those of each class that have room.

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

  // Corrects the upper levels' bits for a page, and also the page's own bit unless `state` is null.
  // Returns whether any bit was wrong. A thread that changes a bit, or what the bit stands for, calls
  // this until it returns false, with a __threadfence() before each call. That way no stale write
  // lasts. All the loads are issued together, so they cost one round trip to memory.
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

  // Picks a member from `floor` up, at random so that searchers spread out. Returns kNone if the path
  // that it took has no member.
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

  // Returns the first page in [page, end) whose membership is `member`, or `end` if there is none.
  __device__ u32 next(u32 page, u32 end, bool member) const {
    for (; page < end; page = (page | 63) + 1) {
      const u64 bits = (members(0, page / 64) ^ (member ? 0 : ~0ull)) >> page % 64;
      if (bits != 0) return lesser(page + lowestBit(bits), end);
    }
    return end;
  }
};
