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

enum {
  LAZYFREE_MEMORY_DEVICE = 0,
  LAZYFREE_MEMORY_MANAGED = 1, /* capped at the device's size, unless a limit is set */
  LAZYFREE_MEMORY_PINNED_HOST = 2
};

enum {
  LAZYFREE_FLAG_FRUGAL = 1,         /* save the last few percent, at any cost in driver calls */
  LAZYFREE_FLAG_DELAY_REUSE = 2,    /* keep freed blocks out of use a while, to catch stale frees */
  LAZYFREE_FLAG_POISON = 4,         /* fill each block with 0xFF before handing it out */
  LAZYFREE_FLAG_PLAIN_SEGMENTS = 8, /* take memory as cudaMalloc does, for CUDA IPC and NCCL */
  LAZYFREE_FLAG_PEER_ACCESS = 16    /* open the pages to peer GPUs and to GPUDirect RDMA */
};

/* Stands for 0 in the two options where 0 asks for the default. */
#define LAZYFREE_ZERO_BYTES UINT64_MAX

/* As idle_timeout_ms, keeps idle pages until the pool is trimmed or closed. */
#define LAZYFREE_NO_TIMEOUT UINT64_MAX

/* Zero is the default of every field. Strings are UTF-8, and are copied. No file is overwritten: a
 * new one is made beside it. */
typedef struct lazyfree_pool_options {
  int32_t device;           /* the GPU's ordinal */
  int32_t strategy;         /* a LAZYFREE_STRATEGY_ constant */
  uint64_t limit_bytes;     /* the most to hold from the driver; 0 for no limit */
  uint64_t initial_bytes;   /* taken from the driver at once */
  uint64_t simulated_bytes; /* unless 0, use a simulated device of this size in place of a GPU */
  int32_t memory;           /* a LAZYFREE_MEMORY_ constant */
  uint32_t flags;           /* LAZYFREE_FLAG_ constants, joined with | */
  double limit_share;       /* in place of limit_bytes: a share, up to 1, of what is free now */
  double initial_share;     /* likewise, in place of initial_bytes */
  uint64_t headroom_bytes;  /* left free on the device; 0 for a 64th of it, at most 256 MiB */
  uint64_t max_idle_bytes;  /* idle memory beyond this goes back to the driver; 0 for no cap */
  const char *trace_path;   /* unless NULL, a file that records every allocation and free */
  /* Unless NULL, a file or directory to which the recent operations go at LAZYFREE_OUT_OF_MEMORY. */
  const char *flight_recorder_path;
  const char *name; /* begins the pool's log lines; NULL for one like pool-1 */
  /* Pages that have been idle for this long go back to the driver, down to the initial size; 0 for 60 s. */
  uint64_t idle_timeout_ms;
  /* A request that would fail takes host memory instead, up to this much in all; 0 for none. */
  uint64_t overflow_bytes;
} lazyfree_pool_options;

/* Creates a pool. NULL and 0 as the options stand for the defaults. */
lazyfree_status lazyfree_pool_create(lazyfree_pool **pool, const lazyfree_pool_options *options,
                                     size_t options_size);

/* Waits for the device and returns all memory to the driver, live blocks included. Afterwards the
 * calls that free or close succeed and do nothing, and the others give LAZYFREE_CLOSED. Only a
 * pool from lazyfree_pool_create can be closed here. */
lazyfree_status lazyfree_pool_close(lazyfree_pool *pool);

/* Allocates an uncleared, 256-byte aligned block that can be used on `stream` at once. 0 bytes
 * gives NULL. If room is short it may wait for the GPU, and asks the spill handlers. On the
 * thread of a Java task it then waits for other tasks. Last comes the pool's overflow, if it has
 * one. After LAZYFREE_OUT_OF_MEMORY, lazyfree_last_error gives the pool's report. */
lazyfree_status lazyfree_allocate(lazyfree_pool *pool, void **block, size_t bytes,
                                  struct CUstream_st *stream);

/* Says who a block is for, in out-of-memory and leak reports. 0 is the tag "native code". */
typedef uint32_t lazyfree_tag;

/* Gives this pool's tag for a UTF-8 name, the same each time. A process can have 65,535 names. */
lazyfree_status lazyfree_tag_named(lazyfree_pool *pool, lazyfree_tag *tag, const char *name);

/* Like lazyfree_allocate, and as fast. */
lazyfree_status lazyfree_allocate_tagged(lazyfree_pool *pool, void **block, size_t bytes,
                                         struct CUstream_st *stream, lazyfree_tag tag);

/* Frees a block. Its reuse follows the work queued on `stream` so far, behind which the caller has
 * ordered any other use. If `stream` is being captured, the block stays out of all other use until
 * that graph and its executables are gone; the capture may reuse it if it allocated it on `stream`.
 * A NULL block is ignored. The call can wait for the GPU only with max_idle_bytes, or a strategy
 * other than LAZYFREE_STRATEGY_POOL. */
lazyfree_status lazyfree_free(lazyfree_pool *pool, void *block, struct CUstream_st *stream);

/* Like lazyfree_free, on the stream of the block's allocation, which need no longer exist. Unless
 * that is registered, the block is reused only after the next call that names the stream, or after
 * a wait for the whole device. */
lazyfree_status lazyfree_free_as_allocated(lazyfree_pool *pool, void *block);

/* Declares that a live block is also used on `stream`. When the block is freed, its reuse waits for
 * the work queued there by then. A NULL block is ignored. */
lazyfree_status lazyfree_use_on(lazyfree_pool *pool, void *block, struct CUstream_st *stream);

/* Promises that `stream` exists until it is unregistered. Frees on it, through a handler too, then
 * skip their events while no other call needs them, which is several times as fast.
 * Registering twice, or during a capture, gives
 * LAZYFREE_INVALID_STATE. NULL is always registered; cudaStreamPerThread cannot be. */
lazyfree_status lazyfree_stream_register(lazyfree_pool *pool, struct CUstream_st *stream);

/* Ends a registration, which must happen before the stream is destroyed. Its blocks stay valid. */
lazyfree_status lazyfree_stream_unregister(lazyfree_pool *pool, struct CUstream_st *stream);

/* Waits for the work queued on idle memory, and returns that to the driver. `released_bytes` may be
 * NULL. */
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
  uint64_t out_of_memory_errors; /* attempts that found no room, even if a spill rescued them */
  uint64_t double_frees;
  uint64_t invalid_frees;
  uint64_t failures; /* calls that gave LAZYFREE_OUT_OF_MEMORY, or its like in Java */
  uint64_t host_bytes; /* held on the host, for overflow and during sleep; not in reserved_bytes */
  uint64_t peak_host_bytes;
} lazyfree_pool_stats;

/* Reads the counters. Fields that the pool's release does not have are set to 0. */
lazyfree_status lazyfree_pool_get_stats(lazyfree_pool *pool, lazyfree_pool_stats *stats,
                                        size_t stats_size);

/* Gives a size that can be allocated now without a spill, within the limit and the headroom, as for
 * a workspace. A larger block may fit too, and other threads may take the room first. It visits
 * every block. */
lazyfree_status lazyfree_pool_get_largest_block(lazyfree_pool *pool, uint64_t *bytes);

/* Writes the live blocks, and the recent operations if there is a flight recorder, as a trace for
 * `replay`. A NULL `path` stands for the recorder's. `written` receives the name of the file that
 * was made, cut to `written_size` as by snprintf; it may be NULL if that is 0. */
lazyfree_status lazyfree_pool_dump(lazyfree_pool *pool, const char *path, char *written,
                                   size_t written_size);

/* ---- Addresses that stay
 *
 * These need a pool of device pages, which is the default, and give LAZYFREE_UNSUPPORTED otherwise. */

/* Opens an empty buffer that can grow in place up to `max_bytes`, which costs only addresses. It
 * counts as a live block for lazyfree_use_on, but lazyfree_free refuses it. */
lazyfree_status lazyfree_growable_create(lazyfree_pool *pool, void **buffer, size_t max_bytes,
                                         struct CUstream_st *stream, lazyfree_tag tag);

/* Sets the buffer's size, and keeps the bytes below both sizes. New bytes are uncleared, and can be
 * used on `stream` at once; room for them is found as by lazyfree_allocate. The reuse of the bytes
 * that it gives up follows the work queued so far on `stream`, on the streams of the earlier calls,
 * and on those declared for the buffer. */
lazyfree_status lazyfree_growable_resize(lazyfree_pool *pool, void *buffer, size_t bytes,
                                         struct CUstream_st *stream);

/* Frees the buffer, behind the same work. A NULL buffer is ignored. */
lazyfree_status lazyfree_growable_close(lazyfree_pool *pool, void *buffer, struct CUstream_st *stream);

/* Waits for the device, moves every live block to host memory at the same address, and returns the
 * pool's device memory to the driver. Until lazyfree_pool_wake, work on the blocks is right but slow.
 * No kernel or copy may use a block during either call, which only the Java agent can see to for
 * you. If the host lacks room, it gives LAZYFREE_OUT_OF_MEMORY and nothing has moved. */
lazyfree_status lazyfree_pool_sleep(lazyfree_pool *pool);

/* Brings the blocks back. If the device lacks room, it gives LAZYFREE_OUT_OF_MEMORY and the pool
 * sleeps on. Either call does nothing if the pool is in that state already. */
lazyfree_status lazyfree_pool_wake(lazyfree_pool *pool);

/* ---- Capture scopes
 *
 * A capture needs none. A scope also keeps the blocks that are freed after the capture, and lets
 * the caller choose the moment at which all of them go. */

/* Opens a scope on registered streams. A block that is allocated, freed or declared in use on them
 * before lazyfree_capture_end is not reused outside its capture until it has been freed and the
 * scope released. It waits for the work queued on memory that they have freed.
 *
 * Call it before the capture begins, if you can. If it has begun, the scope misses the calls made
 * so far. */
lazyfree_status lazyfree_capture_begin(lazyfree_pool *pool, uint64_t *scope,
                                       struct CUstream_st *const *streams, size_t stream_count);

/* For graphs that share their memory, because no two of them run at the same time. If `*scope` is 0,
 * this opens a shared scope on a registered stream as lazyfree_capture_begin does, and sets `*scope`.
 * If that scope has ended, this opens it again for the next capture. While it is open, this adds a
 * stream that has joined the capture, which need not be registered.
 *
 * A block that is allocated in the scope and freed, then or later, serves any of the scope's captures
 * on the same stream. So allocate only for captured work on those streams while the scope is open. */
lazyfree_status lazyfree_capture_share(lazyfree_pool *pool, uint64_t *scope,
                                       struct CUstream_st *stream);

/* Stops adding blocks to the scope. Call it after cuStreamEndCapture and before the first launch:
 * for a scope that was opened late, it waits for the streams' earlier work. */
lazyfree_status lazyfree_capture_end(lazyfree_pool *pool, uint64_t scope);

/* Ends the scope and lets its memory go. If it holds any, this waits for the whole device. */
lazyfree_status lazyfree_capture_release(lazyfree_pool *pool, uint64_t scope);

/* ---- Spill handlers */

/* Frees what its owner can spare, and returns nonzero if it freed anything. It runs on the thread
 * whose allocation found no room, in C or Java, perhaps on several at once, with no lock held. It
 * may block and may call the pool, but an allocation made here does not spill in turn. It must not
 * throw or jump out. */
typedef int (*lazyfree_spill_handler)(void *context, uint64_t bytes_needed);

/* Handlers are asked in the order of their addition, and the allocation is retried for as long as
 * one of them makes progress. Adding the same pair twice gives LAZYFREE_INVALID_STATE. */
lazyfree_status lazyfree_spill_handler_add(lazyfree_pool *pool, lazyfree_spill_handler handler,
                                           void *context);

/* Removes the pair, if it was added. It waits for other threads that are in the handler, so the
 * context can then be freed, unless the call is itself made from a spill handler. */
lazyfree_status lazyfree_spill_handler_remove(lazyfree_pool *pool, lazyfree_spill_handler handler,
                                              void *context);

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
 * From then on that pool keeps idle memory until lazyfree_pool_trim(handler.ctx, ...), or until no
 * block has come or gone through the handler for 60 s. */
lazyfree_status lazyfree_get_default_handler(int device, void *handler);

/* ---- Kernel heaps, for malloc inside kernels: see lazyfree.cuh
 *
 * These calls use the default stream, so make none while a blocking stream is being captured. */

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

/* Waits for the kernels queued on every stream, and returns the heap to the pool. */
lazyfree_status lazyfree_heap_close(lazyfree_pool *pool, uint64_t heap);

#ifdef __cplusplus
}
#endif

#endif /* LAZYFREE_H */
