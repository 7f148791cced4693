// PyTorch's cache of pinned memory. Reuse waits for a stream only if the cache is told of it, as a copy does.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "measures.h"

using replay::Block;

template <bool Ordered>
struct TorchPinned {
  at::HostAllocator& cache = *at::getHostAllocator(at::kCUDA);
  const c10::Stream default_stream = c10::cuda::getDefaultCUDAStream(0).unwrap();
  c10::DeleterFnPtr deleter = nullptr;

  ~TorchPinned() { cache.empty_cache(); }

  Block allocate(size_t size, cudaStream_t) {
    c10::DataPtr owner = cache.allocate(size);
    deleter = owner.get_deleter();
    return {owner.get(), size, owner.release_context()};
  }

  void free(const Block& block, cudaStream_t) {
    if (Ordered) cache.record_event(block.address, block.note, default_stream);
    deleter(block.note);
  }
};

int main(int argc, char** argv) {
  if (std::string(argv[1]) == "unordered") replay::run<TorchPinned<false>>(argc, argv);
  replay::run<TorchPinned<true>>(argc, argv);
}
