// ---- Ordered access to global memory, and arithmetic on bits.

// These functions take words in global memory, where a generic address is also a global one.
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
__device__ inline u32 lowestBit(u64 bits) { return __ffsll(bits) - 1; }
__device__ inline void backOff(u32 round) { __nanosleep(64u << lesser(round, 6)); }

// Tells the compiler that an address is in global memory, so no atomic has to test for shared memory.
template <class T>
__device__ inline T* inGlobal(u64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// The position of the set bit that has `rank` set bits below it.
__device__ inline u32 nthBit(u64 bits, u32 rank) {
  u32 position = 0;
  for (u32 width = 32; width != 0; width /= 2)
    if (u32(__popcll(bits & lowBits(position + width))) <= rank) position += width;
  return position;
}
