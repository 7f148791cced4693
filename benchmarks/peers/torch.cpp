// PyTorch's caching allocator, with or without expandable segments.
#include <c10/cuda/CUDACachingAllocator.h>
#include <unistd.h>

#include "measures.h"

// libtorch_cuda would call this as it loads. Recording an event for another stream needs it.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*answer)(DeviceIndex));
}

namespace caching = c10::cuda::CUDACachingAllocator;
using replay::Block;

struct Torch {
  Torch() {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    caching::init(1);
  }

  ~Torch() { caching::emptyCache(); }

  Block allocate(size_t size, cudaStream_t stream) {
    return {caching::raw_alloc_with_stream(size, stream), size, stream};
  }

  void free(const Block& block, cudaStream_t stream) {
    if (stream == block.note) return caching::raw_delete(block.address);
    // PyTorch frees on the stream of the allocation, so it has to be told of another.
    const c10::DataPtr owner(block.address, block.address, caching::get()->raw_deleter(), {c10::kCUDA, 0});
    caching::recordStream(owner, c10::cuda::getStreamFromExternal(stream, 0));
  }
};

int main(int argc, char** argv) {
  // The setting may be read while the library loads, so the program starts again with it in place.
  if (std::string(argv[1]) == "expandable" && !std::getenv("PYTORCH_CUDA_ALLOC_CONF")) {
    setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", 1);
    return execv("/proc/self/exe", argv);
  }
  replay::run<Torch>(argc, argv);
}
