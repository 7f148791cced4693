// malloc and free inside CUDA kernels. Includes nothing, so NVRTC takes it as it is.
//
//   __global__ void work(lazyfree::Heap heap) {
//     void* block = heap.malloc(100);
//     heap.free(block);
//   }
//
// The contract with the host (layout 1). A heap is `bytes` of device memory, 256-byte aligned,
// from 64 KiB to 512 GiB. Words are unsigned, 64-bit and little-endian.
//   Prepare  Zero the first 8192 + bytes / 64 bytes. Then write word 0 = 0x4C5A465248500001
//            ("LZFRHP" and the layout number) and word 1 = bytes. Finish before any kernel uses it.
//   Handle   The address of word 0.
//   Count    Copy back the first 2304 bytes. From byte 256 lie 32 rows of 8 words. Summed modulo
//            2^64, the columns are: 0 mallocs that gave a block, 1 frees that took one back,
//            2 failed mallocs, 3 double frees, 4 invalid frees, 5 bytes in use (as rounded up),
//            6 and 7 zero. The sums are exact while no kernel is using the heap.
// Kernels compiled with different releases of this header may share a heap of one layout.
#ifndef LAZYFREE_CUH
#define LAZYFREE_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "lazyfree.cuh needs compute capability 7.0 or later: compile with -arch=sm_70 or above"
#endif

namespace lazyfree {
namespace detail {

// The implementation. Each part builds on those before it.

#include "../cuda/layout.cuh"
#include "../cuda/primitives.cuh"
#include "../cuda/warp.cuh"
#include "../cuda/page_map.cuh"
#include "../cuda/view.cuh"
#include "../cuda/pages.cuh"
#include "../cuda/blocks.cuh"
#include "../cuda/arena.cuh"
}  // namespace detail

/// A kernel heap. Pass it to kernels by value: it is one 64-bit device address and nothing else.
/// Any threads of any kernels on the heap's device may call it at once, converged or not.
struct Heap {
  unsigned long long address;

  /// Returns an uninitialised block aligned to 16 bytes or more, which lives until it is freed.
  /// Returns null if there is no room, if `bytes` is 0, or if the heap was never prepared.
  __device__ void* malloc(unsigned long long bytes) const {
    return detail::allocate(address, bytes);
  }

  /// Gives a block back, from any thread or kernel. Null is ignored. Any other pointer that does
  /// not start a live block of this heap is counted as a double or invalid free, and ignored.
  __device__ void free(const void* pointer) const {
    detail::release(address, reinterpret_cast<detail::u64>(pointer));
  }
};

static_assert(sizeof(Heap) == 8, "hosts pass the handle as one 64-bit integer");

}  // namespace lazyfree

#endif  // LAZYFREE_CUH
