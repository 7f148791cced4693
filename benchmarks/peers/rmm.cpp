// RMM's pool of device or pinned memory, growing from nothing, and its arena, which takes its memory up front.
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pinned_host_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "measures.h"

namespace mr = rmm::mr;
using replay::Block;

template <class Resource, class Upstream, size_t Percent>
struct Rmm {
  Upstream upstream;
  Resource resource{upstream, replay::free_bytes() / 100 * Percent / 256 * 256};

  Block allocate(size_t size, cudaStream_t stream) {
    return {resource.allocate(cuda::stream_ref{stream}, size, 256), size};
  }

  void free(const Block& block, cudaStream_t stream) {
    resource.deallocate(cuda::stream_ref{stream}, block.address, block.size, 256);
  }
};

int main(int argc, char** argv) {
  const std::string variant = argv[1];
  if (variant == "arena") replay::run<Rmm<mr::arena_memory_resource, mr::cuda_memory_resource, 80>>(argc, argv);
  if (variant == "pinned") replay::run<Rmm<mr::pool_memory_resource, mr::pinned_host_memory_resource, 0>>(argc, argv);
  replay::run<Rmm<mr::pool_memory_resource, mr::cuda_memory_resource, 0>>(argc, argv);
}
