// cudaMallocAsync, told to keep all the memory that it has.
#include "replay.h"

struct Async {
  Async() {
    cudaMemPool_t pool;
    uint64_t threshold = UINT64_MAX;
    replay::check(cudaDeviceGetDefaultMemPool(&pool, 0));
    replay::check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  }

  void* allocate(size_t size, cudaStream_t stream) {
    void* address;
    replay::check(cudaMallocAsync(&address, size, stream));
    return address;
  }

  void free(void* address, size_t, cudaStream_t stream) { replay::check(cudaFreeAsync(address, stream)); }
};

int main(int, char** argv) { replay::run<Async>(argv); }
