// Kernels that write and check patterns. Every word depends on its block's seed and its own position.
typedef unsigned long long u64;

__device__ u64 pattern(u64 seed, u64 index) { return (seed + 1) * 0x9E3779B97F4A7C15ull + index; }

extern "C" __global__ void spin(u64 nanos) {
  u64 start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < nanos);
}

// A job fills its block or, if the lowest bit of `seed` is set, checks it.
struct Job {
  u64* block;
  u64 words;
  u64 seed;
};

struct Batch {
  u64* wrong;
  Job jobs[32];
};

extern "C" __global__ void work(Batch batch) {
  const Job job = batch.jobs[blockIdx.y];
  u64 wrong = 0;
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < job.words; i += gridDim.x * blockDim.x) {
    if (job.seed & 1) {
      wrong += job.block[i] != pattern(job.seed >> 1, i);
    } else {
      job.block[i] = pattern(job.seed >> 1, i);
    }
  }
  if (wrong) atomicAdd(batch.wrong, wrong);
}
