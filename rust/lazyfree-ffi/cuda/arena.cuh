// ---- malloc and free: the choice between a block and a run, the checks, and the counters.

class Arena : Blocks {
 public:
  __device__ explicit Arena(u64 address) : Blocks(address) {}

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
  // Tells a double free from a pointer into the middle of something.
  __device__ bool couldStartBlock(u32 page, u32 granule) const {
    u32 head = page, tag;
    while ((tag = tagOf(load(&record(head).state))) == 0 && head > 0 && !idlePages().has(0, head))
      --head;
    if (tag > kClasses && page - head < tag - kClasses) return head == page && granule == 0;
    if (tag == 0 || head != page) return true;
    return granule % granulesOf(tag - 1) == 0 && granule + granulesOf(tag - 1) <= kGranules;
  }
};

// Out of line, so that a kernel with many calls holds one copy of each.
static __device__ __noinline__ void* allocate(u64 heap, u64 bytes) {
  return Arena(heap).allocate(bytes);
}
static __device__ __noinline__ void release(u64 heap, u64 block) { Arena(heap).release(block); }
