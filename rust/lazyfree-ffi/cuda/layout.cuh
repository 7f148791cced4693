// ---- The layout of a heap, and its size classes.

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
// A wait for the notice of a new page ends sooner, since a request can do without the notice.
constexpr u32 kNoticePatience = 256;

enum Counter { kMallocs, kFrees, kFailedMallocs, kDoubleFrees, kInvalidFrees, kBytesInUse };

// The start of a heap. All zeros stands for an empty heap. Each word that threads contend for has a
// cache line to itself.
struct Control {
  u64 magic, bytes, unused[14];
  // For each shared class, this numbers the requests for a new page. As many consecutive requests as
  // a page has blocks form a party, which shares one page.
  u64 tickets[16];
  u64 counters[kCounterRows][8];
  // A class's shortfall is signed. It is the number of blocks that are live or have been asked for,
  // less the number of blocks in the class's pages, including pages that are still being opened.
  // A class may open a page only while this is positive. Otherwise it has room, or soon will.
  struct Line {
    u64 value, unused[15];
  } shortfall[kClasses],
      takenPages,   // pages not idle; never too high, so "full" is never a false alarm
      classPages,   // pages that classes hold or seek; this only steers placement
      soughtPages;  // pages that large requests seek right now; this only steers placement
};

// The record of one page.
struct Page {
  // The page's tag << 32 | its count of reservations. The tag is
  //   0             if the page is idle, or lies inside a run;
  //   1 + class     if the page is cut into blocks of that class;
  //   kClasses + n  if the page is the first of a run of n pages.
  // A class's tag cannot change while the page has a reservation. A thread reserves by adding to the
  // count first, and backs out if it is refused. So any page's count may be too high for a moment.
  u64 state;
  // A notice tells a party which page was opened for it: (party + 1) << 32 | page. Notices are only
  // stored here, and have nothing to do with this page.
  u64 notices[kNoticesPerPage];
  // A bit is set where a live block starts. It stands for the same address under every tag, so a
  // bad free cannot hit another block even while the page changes class.
  u64 live[kGranules / 64];
};

// A page costs its bytes, its record, and a little over one bit in each of the maps.
constexpr u32 kFixedBytes = 8192, kPageOverhead = sizeof(Page) + 4;
static_assert(sizeof(Control) + (kClasses + 1) * 4 * 8 + 256 <= kFixedBytes, "maps must fit");

__device__ inline u32 lesser(u32 a, u32 b) { return a < b ? a : b; }
__device__ inline u32 tagOf(u64 state) { return u32(state >> 32); }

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
