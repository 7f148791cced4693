// PyTorch's caching allocator, with or without expandable segments.
#include <c10/cuda/CUDACachingAllocator.h>
#include <unistd.h>

#include "replay.h"

namespace caching = c10::cuda::CUDACachingAllocator;

struct Torch {
  Torch() { caching::init(1); }
  void* allocate(size_t size, cudaStream_t stream) { return caching::raw_alloc_with_stream(size, stream); }
  void free(void* address, size_t, cudaStream_t) { caching::raw_delete(address); }
};

int main(int, char** argv) {
  // The setting may be read while the library loads, so the program starts again with it in place.
  if (std::string(argv[1]) == "expandable" && !std::getenv("PYTORCH_CUDA_ALLOC_CONF")) {
    setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", 1);
    return execv("/proc/self/exe", argv);
  }
  replay::run<Torch>(argv);
}
