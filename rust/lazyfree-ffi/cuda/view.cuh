// ---- Where each structure of a heap lies.

// One thread's view of a heap. A heap holds Control, the maps, the Page records, and then the pages.
// Ownership passes only through atomics on the idle map's level 0, Page::state and Page::live,
// released on one side and acquired on the other. Everything else guides the search.
class View {
 protected:
  Control* control;
  u32 pages = 0;  // stays 0 unless the handle names a prepared heap
  u64 data = 0;

  __device__ explicit View(u64 address) : control(inGlobal<Control>(address)) {
    if (address == 0 || control->magic != kMagic) return;
    const u64 bytes = control->bytes;
    if (bytes < kMinHeapBytes || bytes > kMaxHeapBytes) return;
    pages = u32((bytes - kFixedBytes) / (kPageBytes + kPageOverhead));
    data = (address + kFixedBytes + u64(pages) * kPageOverhead) & ~255ull;
  }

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
};
