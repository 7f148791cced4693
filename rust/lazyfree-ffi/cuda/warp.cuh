// ---- Operations that the converged lanes of a warp do together, to save atomics.

__device__ inline u32 laneId() {
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// The mask of converged lanes. Other lanes can join them before the mask's last use, each with a mask of
// its own. The assembler takes a bare __activemask() to be the same in all lanes that run together,
// and then shuffles read lanes that are not there. The redundant bit hides where the mask came from.
__device__ inline u32 companions() { return __activemask() | 1u << laneId(); }

__device__ inline u32 warpId() {
  u32 sm, warp;
  asm volatile("mov.u32 %0, %%smid; mov.u32 %1, %%warpid;" : "=r"(sm), "=r"(warp));
  return warp * 1021 + sm;
}

// Draws a random number. Converged lanes that pass the same `team` draw the same, and stay together.
__device__ inline u32 draw(u32 team) {
  u64 mixed = (u64(warpId() * 32 + team) << 32 | u32(clock64())) * 0x9E3779B97F4A7C15ull;
  return u32((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15ull >> 32);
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

// Of the converged lanes that pass the same `word` and `kind`, one calls `action` with their number.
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
// Atomics on one word run one at a time, so lanes that all flip different bits of a word share one.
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
