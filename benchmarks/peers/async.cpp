// cudaMallocAsync, told to keep all the memory that it has.
#include "measures.h"

using replay::Block;
using replay::check;

struct Async {
  cudaMemPool_t pool;

  Async() {
    uint64_t threshold = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  }

  ~Async() {
    check(cudaDeviceSynchronize());
    check(cudaMemPoolTrimTo(pool, 0));
  }

  Block allocate(size_t size, cudaStream_t stream) {
    Block block;
    check(cudaMallocAsync(&block.address, size, stream));
    return block;
  }

  void free(const Block& block, cudaStream_t stream) { check(cudaFreeAsync(block.address, stream)); }
};

int main(int argc, char** argv) { replay::run<Async>(argc, argv); }
