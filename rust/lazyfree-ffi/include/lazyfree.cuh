// malloc and free inside CUDA kernels, for nvcc and NVRTC, on compute capability 7.0 and later.
// As it is shipped, this header is one file that includes no other.
//
//   __global__ void work(lazyfree::Heap heap) {
//     void* block = heap.malloc(100);
//     heap.free(block);
//   }
//
// The host makes the heap, with KernelHeap in Java or Rust, or with lazyfree_heap_create in C.
// The API for kernels is `struct Heap`, at the end of this file.
//
// How it works
//   The heap is cut into pages of 32 KiB. A request of up to 16 KiB is rounded up to one of 19 size
//   classes, and a larger one takes a run of whole pages. A class takes a page only when its
//   requests outnumber its blocks, so a burst leaves no half-empty pages. The last free in a page
//   makes the page idle for any use. No thread holds a lock. A wait for another thread's page is
//   bounded, and malloc returns null if it runs out.
//
// Limits
//   - A heap has 64 KiB to 512 GiB, and does not grow. It has (bytes - 8192) / 33060 pages.
//   - In a heap of 1.25 MiB or more, any one size class can fill at least 90% of the heap.
//   - Blocks never move, and one live block keeps its whole page in its class. Each class in use
//     needs a page, so give a heap for mixed sizes a few MiB at least.
//   - A run needs adjacent idle pages. The search for one takes time in proportion to the heap.
//   - A stale free is not detected if the address has been handed out again.
//   - compute-sanitizer sees the heap as one allocation, so it misses an overrun between blocks.
//   - A kernel that calls malloc may use 72 registers on sm_90, but a block of 1,024 threads allows
//     only 64. Declare __launch_bounds__(1024) on a kernel that you launch with such blocks.
//   - Keep a heap open for as long as a graph that uses it may be launched.
//
// The contract with the host (layout 1)
//   You need this only to prepare a heap without lazyfree's host library. A heap is `bytes` of
//   device memory, aligned to 256 bytes. Its words are unsigned, 64-bit and little-endian. Kernels
//   that were compiled with different releases of this header can share a heap of the same layout.
//   Prepare  Zero the first 8192 + bytes / 64 bytes. Then write word 0 = 0x4C5A465248500001
//            ("LZFRHP" and the layout number) and word 1 = bytes. Finish before any kernel uses it.
//   Handle   A heap's handle is the address of word 0.
//   Count    Copy back the first 2304 bytes. From byte 256 on, they hold 32 rows of 8 words. Sum
//            each column modulo 2^64. The sums are exact while no kernel is using the heap:
//            0 mallocs that gave a block, 1 frees that took one back, 2 failed mallocs,
//            3 double frees, 4 invalid frees, 5 bytes in use (as rounded up), 6 and 7 zero.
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

/// A kernel heap. Pass it to kernels by value: it is one 64-bit device address and nothing else,
/// so a host may pass it as a 64-bit integer.
/// Any threads of any kernels on the heap's device may call it at once, converged or not.
struct Heap {
  unsigned long long address;

  /// Returns an uninitialised block aligned to 16 bytes or more, which lives until it is freed.
  /// Returns null if there is no room, which counts as a failed malloc. It also returns null, and
  /// counts nothing, if `bytes` is 0 or the heap was never prepared.
  __device__ void* malloc(unsigned long long bytes) const {
    return detail::allocate(address, bytes);
  }

  /// Frees a block, from any thread of any kernel. Null is ignored, and is not counted.
  /// Any other pointer that is not the start of a live block of this heap is counted and ignored: as
  /// a double free if it points to free space where a block could start, or else as an invalid free.
  __device__ void free(const void* pointer) const {
    detail::release(address, reinterpret_cast<detail::u64>(pointer));
  }
};

static_assert(sizeof(Heap) == 8, "hosts pass the handle as one 64-bit integer");

}  // namespace lazyfree

#endif  // LAZYFREE_CUH
