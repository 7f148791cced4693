// RMM's pool, growing from nothing, and its arena, which takes its memory up front.
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "replay.h"

template <class Resource, size_t Percent>
struct Rmm {
  rmm::mr::cuda_memory_resource upstream;
  Resource resource{upstream, replay::free_bytes() / 100 * Percent / 256 * 256};

  void* allocate(size_t size, cudaStream_t stream) { return resource.allocate(cuda::stream_ref{stream}, size, 256); }

  void free(void* address, size_t size, cudaStream_t stream) {
    resource.deallocate(cuda::stream_ref{stream}, address, size, 256);
  }
};

int main(int, char** argv) {
  if (std::string(argv[1]) == "arena") replay::run<Rmm<rmm::mr::arena_memory_resource, 80>>(argv);
  replay::run<Rmm<rmm::mr::pool_memory_resource, 0>>(argv);
}
