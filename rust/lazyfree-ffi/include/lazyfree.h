/* lazyfree for C and C++: a stream-ordered GPU memory pool. Link with -llazyfree.
 *
 * Every function may be called from any thread. One that fails writes none of its outputs, and
 * leaves the pool as it was. Set LAZYFREE_LOG=debug to see the pool's log on stderr.
 *
 * Structures grow at their end only. Pass their sizeof, and a program keeps working with every
 * later library. */
#ifndef LAZYFREE_H
#define LAZYFREE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status */

/* LAZYFREE_OK, or why a call failed. A later library may return other positive codes. */
typedef int lazyfree_status;

enum {
  LAZYFREE_OK = 0,
  LAZYFREE_OUT_OF_MEMORY = 1,
  LAZYFREE_DOUBLE_FREE = 2,
  LAZYFREE_INVALID_POINTER = 3,  /* not a live block, or not an open kernel heap */
  LAZYFREE_INVALID_ARGUMENT = 4, /* a null pointer included */
  LAZYFREE_INVALID_STATE = 5,    /* not allowed for this pool, or at this moment */
  LAZYFREE_UNSUPPORTED = 6,      /* the device or the library lacks what was asked for */
  LAZYFREE_CLOSED = 7,
  LAZYFREE_DRIVER_ERROR = 8,     /* no driver, no such GPU, or a failed CUDA call */
  LAZYFREE_INTERNAL_ERROR = 9    /* a bug in lazyfree */
};

/* Says why the calling thread's latest failed call failed; empty if none has. The text belongs to
 * the thread, and its next failure replaces it. */
const char *lazyfree_last_error(void);

/* ---- Pools */

/* A pool made here, or borrowed from Java with NativeInterop.poolPointer. The pointer stays valid
 * for the life of the process, even after the pool has closed. */
typedef struct lazyfree_pool lazyfree_pool;

/* What CUstream and cudaStream_t point to. NULL is the legacy default stream, however the caller
 * was compiled. Unless it is registered, a stream needs to exist only during the call that it is
 * passed to. */
struct CUstream_st;

enum {
  LAZYFREE_STRATEGY_POOL = 0,        /* lazyfree's own heap */
  LAZYFREE_STRATEGY_DRIVER_POOL = 1, /* the device's default pool, as cudaMallocAsync uses it */
  LAZYFREE_STRATEGY_EAGER = 2        /* a driver allocation for each block, for compute-sanitizer */
};

/* Zero is the default of every field. */
typedef struct lazyfree_pool_options {
  int32_t device;           /* the GPU's ordinal */
  int32_t strategy;         /* a LAZYFREE_STRATEGY_ constant */
  uint64_t limit_bytes;     /* the most to hold from the driver; 0 for no limit */
  uint64_t initial_bytes;   /* taken from the driver at once */
  uint64_t simulated_bytes; /* unless 0, use a simulated device of this size in place of a GPU */
} lazyfree_pool_options;

/* Creates a pool. NULL and 0 as the options stand for the defaults. */
lazyfree_status lazyfree_pool_create(lazyfree_pool **pool, const lazyfree_pool_options *options,
                                     size_t options_size);

/* Waits for the device and returns all memory to the driver, live blocks included. Afterwards the
 * calls that free or close succeed and do nothing, and the others give LAZYFREE_CLOSED. Only a
 * pool from lazyfree_pool_create can be closed here. */
lazyfree_status lazyfree_pool_close(lazyfree_pool *pool);

/* Allocates an uncleared, 256-byte aligned block that can be used on `stream` at once. 0 bytes
 * gives NULL. */
lazyfree_status lazyfree_allocate(lazyfree_pool *pool, void **block, size_t bytes,
                                  struct CUstream_st *stream);

/* Frees a block without waiting: its reuse follows the work queued on `stream` so far, behind which
 * the caller has ordered any other use. A NULL block is ignored. */
lazyfree_status lazyfree_free(lazyfree_pool *pool, void *block, struct CUstream_st *stream);

/* Promises that `stream` exists until it is unregistered. Allocating and freeing on it, through a
 * handler too, then make no driver call, and so do not notice if it is being captured. Registering
 * twice gives LAZYFREE_INVALID_STATE. NULL is always registered; cudaStreamPerThread cannot be. */
lazyfree_status lazyfree_stream_register(lazyfree_pool *pool, struct CUstream_st *stream);

/* Ends a registration, which must happen before the stream is destroyed. Its blocks stay valid. */
lazyfree_status lazyfree_stream_unregister(lazyfree_pool *pool, struct CUstream_st *stream);

/* Returns idle memory to the driver, after the work queued on it. `released_bytes` may be NULL. */
lazyfree_status lazyfree_pool_trim(lazyfree_pool *pool, uint64_t *released_bytes);

typedef struct lazyfree_pool_stats {
  uint64_t live_bytes;     /* requested by the blocks that are live */
  uint64_t reserved_bytes; /* held from the driver */
  uint64_t peak_live_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t allocations;
  uint64_t frees;
  uint64_t reuses;       /* allocations served without new device memory */
  uint64_t driver_calls; /* those that get, map or release memory */
  uint64_t remaps;       /* times that idle pages moved to a new address */
  uint64_t out_of_memory_errors;
  uint64_t double_frees;
  uint64_t invalid_frees;
} lazyfree_pool_stats;

/* Reads the counters. Fields that the pool's release does not have are set to 0. */
lazyfree_status lazyfree_pool_get_stats(lazyfree_pool *pool, lazyfree_pool_stats *stats,
                                        size_t stats_size);

/* ---- Memory handlers for cuStateVec, cuTensorNet and cuDSS */

/* The layout of those libraries' handler types. `ctx` is the lazyfree_pool. The callbacks behave as
 * lazyfree_allocate and lazyfree_free do, and are safe to call for the life of the process. */
typedef struct lazyfree_handler {
  void *ctx;
  int (*device_alloc)(void *ctx, void **block, size_t bytes, struct CUstream_st *stream);
  int (*device_free)(void *ctx, void *block, size_t bytes, struct CUstream_st *stream);
  char name[64];
} lazyfree_handler;

/* Fills `handler`, which points to a lazyfree_handler, custatevecDeviceMemHandler_t,
 * cutensornetDeviceMemHandler_t or cudssDeviceMemHandler_t. */
lazyfree_status lazyfree_pool_get_handler(lazyfree_pool *pool, void *handler);

/* Likewise for a GPU's default stream-ordered pool, or gives LAZYFREE_UNSUPPORTED if it has none.
 * From then on that pool keeps idle memory until lazyfree_pool_trim(handler.ctx, ...). */
lazyfree_status lazyfree_get_default_handler(int device, void *handler);

/* ---- Kernel heaps, for malloc inside kernels: see lazyfree.cuh
 *
 * These calls involve the whole device, so make none while a stream is being captured. */

/* Carves a heap of 64 KiB to 512 GiB out of the pool, ready for kernels on any stream. `heap`
 * receives the value of a kernel's lazyfree::Heap argument. */
lazyfree_status lazyfree_heap_create(lazyfree_pool *pool, uint64_t *heap, size_t bytes);

typedef struct lazyfree_heap_stats {
  uint64_t live_bytes; /* in live blocks, as rounded up to their size classes */
  uint64_t allocations;
  uint64_t frees;
  uint64_t failed_allocations;
  uint64_t double_frees;
  uint64_t invalid_frees;
} lazyfree_heap_stats;

/* Waits for the kernels queued on every stream, and reads the heap's counters. */
lazyfree_status lazyfree_heap_get_stats(lazyfree_pool *pool, uint64_t heap,
                                        lazyfree_heap_stats *stats, size_t stats_size);

/* Returns the heap to the pool. Its reuse follows the kernels queued on every stream so far. */
lazyfree_status lazyfree_heap_close(lazyfree_pool *pool, uint64_t heap);

#ifdef __cplusplus
}
#endif

#endif /* LAZYFREE_H */
