/* lazyfree for C and C++: a stream-ordered GPU memory pool. Link with -llazyfree.
 *
 * This header is the reference for the C API. The pool's guarantees and their limits, which are the
 * same in every language, are in docs/guarantees.md.
 *
 * Threads    Any thread may call any function.
 * Errors     Every function but lazyfree_last_error returns a status. A call that fails writes none
 *            of its outputs, and a call that is refused as misuse leaves the pool as it was.
 * Logging    A pool that C has made logs to stderr, and only if the environment variable
 *            LAZYFREE_LOG names a level, such as warn or debug.
 * Versions   Structures only ever gain fields at their end. Pass their sizeof where a function asks
 *            for it, and your program keeps working with every later library.
 * Unloading  Once the library has made a pool or a handler, it stays loaded, even after dlclose. */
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
  LAZYFREE_INVALID_POINTER = 3,  /* the address is not a live block, or not an open kernel heap */
  LAZYFREE_INVALID_ARGUMENT = 4, /* this includes NULL for a pointer that is required */
  LAZYFREE_INVALID_STATE = 5,    /* the call is not allowed on this pool, or not at this moment */
  LAZYFREE_UNSUPPORTED = 6,      /* the device, the pool or the library lacks the feature */
  LAZYFREE_CLOSED = 7,           /* the pool has been closed */
  LAZYFREE_DRIVER_ERROR = 8,     /* there is no driver or no such GPU, or a CUDA call failed */
  LAZYFREE_INTERNAL_ERROR = 9    /* a bug in lazyfree */
};

/* Returns the message of the calling thread's latest failed call, or "" if none has failed. After
 * LAZYFREE_OUT_OF_MEMORY the message is the pool's report. It has at most 2,047 bytes. The text
 * belongs to the thread, and the thread's next failure overwrites it. */
const char *lazyfree_last_error(void);

/* ---- Pools */

/* A pool. The pointer stays safe to use for the life of the process, even after the pool has been
 * closed. That costs a few hundred bytes for each pool.
 *
 * To borrow a Java pool, pass NativeInterop.poolPointer(pool) to your native method and cast it.
 *  - C and Java then share the pool's limit, counters and spill handlers. Either side may free a
 *    block that C has allocated. Only Java can close the pool.
 *  - Your code links to its own liblazyfree.so, which need not be of the jar's release. Each call
 *    is passed on to the copy of the library that made the pool. If that copy is too old to have
 *    the function, the call returns LAZYFREE_UNSUPPORTED.
 *  - If Java collects the pool without close(), allocating returns LAZYFREE_CLOSED. Live blocks
 *    stay valid and can still be freed. So do the blocks of a capture scope that is not released. */
typedef struct lazyfree_pool lazyfree_pool;

/* What CUstream and cudaStream_t point to. NULL always means the legacy default stream, however
 * your code was compiled; pass cudaStreamPerThread for the per-thread one. A stream that is not
 * registered needs to exist only during the call that it is passed to. */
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
  /* Keeps the pool as small as it can be, at any cost in driver calls and in waits between streams. */
  LAZYFREE_FLAG_FRUGAL = 1,
  /* Keeps freed blocks out of use for a while, so that a stale free is caught as a double free.
   * This is Java's option `debug`, without the stack traces. */
  LAZYFREE_FLAG_DELAY_REUSE = 2,
  /* Fills each block with 0xFF before handing it out. */
  LAZYFREE_FLAG_POISON = 4,
  /* Takes memory as cudaMalloc does, so that CUDA IPC and NCCL work on the blocks. */
  LAZYFREE_FLAG_PLAIN_SEGMENTS = 8,
  /* Lets peer GPUs and GPUDirect RDMA reach the pool's pages. */
  LAZYFREE_FLAG_PEER_ACCESS = 16
};

/* Sets headroom_bytes or max_idle_bytes to no bytes, since 0 there asks for the default. */
#define LAZYFREE_ZERO_BYTES UINT64_MAX

/* As idle_timeout_ms, turns the timeout off. Idle pages then stay until a trim or the close. */
#define LAZYFREE_NO_TIMEOUT UINT64_MAX

/* The options of a pool, which docs/options.md explains. Java's freeLeaks and jmxName have no
 * counterpart here.
 *
 * A field that is 0 or NULL takes its default. Strings are UTF-8, and the pool copies them. The pool
 * never overwrites the contents of a file: it makes a new file beside it. */
typedef struct lazyfree_pool_options {
  int32_t device;           /* the GPU's ordinal */
  int32_t strategy;         /* a LAZYFREE_STRATEGY_ constant */
  uint64_t limit_bytes;     /* the most to hold from the driver; by default there is no limit */
  uint64_t initial_bytes;   /* how much to take from the driver at once */
  uint64_t simulated_bytes; /* if set, a simulated device of this size takes the place of a GPU */
  int32_t memory;           /* a LAZYFREE_MEMORY_ constant */
  uint32_t flags;           /* LAZYFREE_FLAG_ constants, joined with | */
  double limit_share;       /* in place of limit_bytes: a share, up to 1, of the memory free now */
  double initial_share;     /* in place of initial_bytes: a share, up to 1, of the memory free now */
  uint64_t headroom_bytes;  /* left free on the device; by default a 64th of it, at most 256 MiB */
  uint64_t max_idle_bytes;  /* idle memory beyond this goes back to the driver; by default no cap */
  /* If set, the pool records every allocation and free in this file: see docs/trace-format.md. */
  const char *trace_path;
  /* If set, the pool keeps its recent operations, and writes them to this file or directory when a
   * call returns LAZYFREE_OUT_OF_MEMORY. */
  const char *flight_recorder_path;
  const char *name; /* begins the pool's log lines; by default a name like pool-1 */
  /* Pages that have been idle for this long go back to the driver, down to the initial size. The
   * default is 60 s. */
  uint64_t idle_timeout_ms;
  /* If set, a request that would fail gets host memory instead, up to this much in all. It needs
   * the same support as lazyfree_pool_sleep. */
  uint64_t overflow_bytes;
} lazyfree_pool_options;

/* Creates a pool. Pass NULL and 0 as the options to get all the defaults. Setting a field or a flag
 * that is newer than the library gives LAZYFREE_UNSUPPORTED. */
lazyfree_status lazyfree_pool_create(lazyfree_pool **pool, const lazyfree_pool_options *options,
                                     size_t options_size);

/* Waits for the device, and returns all memory to the driver, including the live blocks. Only a pool
 * from lazyfree_pool_create can be closed here; any other gives LAZYFREE_INVALID_STATE.
 *
 * Once a pool is closed, from C or from Java, the calls that free, close, end, release, remove or
 * unregister something in it succeed and do nothing. All others return LAZYFREE_CLOSED. */
lazyfree_status lazyfree_pool_close(lazyfree_pool *pool);

/* ---- Blocks */

/* Allocates a block that can be used on `stream` at once. The block is aligned to 256 bytes, and is
 * not cleared. A size of 0 gives NULL.
 *
 * If room is short, the call may wait for the GPU. It then asks the spill handlers, and last tries
 * the pool's overflow, before it returns LAZYFREE_OUT_OF_MEMORY.
 *
 * On a pool that is borrowed from Java:
 *  - Do not allocate inside a JNI critical region, since the call may run Java code.
 *  - On the thread of a Java task of that pool, the call also waits for other tasks, but the block
 *    counts against no budget. If the task has to roll back or split, the call returns
 *    LAZYFREE_OUT_OF_MEMORY. The task's work should then throw, and any exception will do. */
lazyfree_status lazyfree_allocate(lazyfree_pool *pool, void **block, size_t bytes,
                                  struct CUstream_st *stream);

/* A tag says who a block is for, in out-of-memory and leak reports. Tag 0 is named "native code",
 * and is the one that lazyfree_allocate uses. */
typedef uint32_t lazyfree_tag;

/* Gives this pool's tag for a UTF-8 name. The same name always gives the same tag. A process can
 * have 65,535 names. */
lazyfree_status lazyfree_tag_named(lazyfree_pool *pool, lazyfree_tag *tag, const char *name);

/* Like lazyfree_allocate, and as fast, but gives the block a tag. */
lazyfree_status lazyfree_allocate_tagged(lazyfree_pool *pool, void **block, size_t bytes,
                                         struct CUstream_st *stream, lazyfree_tag tag);

/* Frees a block. A NULL block is ignored.
 *
 * Work on `stream` may still be using the block: the pool orders its reuse after the work queued
 * there so far. If another stream uses the block, either make `stream` wait for that use, or declare
 * it with lazyfree_use_on. For a stream that is being captured, see "CUDA graphs" below.
 *
 * The call does not wait for the GPU, except with max_idle_bytes or with a strategy other than
 * LAZYFREE_STRATEGY_POOL. */
lazyfree_status lazyfree_free(lazyfree_pool *pool, void *block, struct CUstream_st *stream);

/* Like lazyfree_free, on the stream that the block was allocated on. That stream need no longer
 * exist. Unless it is registered, the block is reused only after the next call that names the
 * stream, or after the pool has waited for the whole device. */
lazyfree_status lazyfree_free_as_allocated(lazyfree_pool *pool, void *block);

/* Declares that a live block is also used on `stream`. When the block is freed, its reuse waits for
 * the work queued on that stream by then. A NULL block is ignored. */
lazyfree_status lazyfree_use_on(lazyfree_pool *pool, void *block, struct CUstream_st *stream);

/* ---- Streams */

/* Promises that `stream` exists until it is unregistered. A free on it then need not record an event
 * while no other call needs the memory, which makes the free several times as fast. That includes
 * frees through a memory handler.
 *
 * Registering a stream twice, or while it is being captured, gives LAZYFREE_INVALID_STATE. The NULL
 * stream always counts as registered. cudaStreamPerThread cannot be registered. */
lazyfree_status lazyfree_stream_register(lazyfree_pool *pool, struct CUstream_st *stream);

/* Ends a registration. Call it before you destroy the stream, and after you end any capture scope on
 * it. The stream's blocks stay valid. */
lazyfree_status lazyfree_stream_unregister(lazyfree_pool *pool, struct CUstream_st *stream);

/* ---- Trimming, counters and dumps */

/* Returns idle memory to the driver, after waiting for the work queued on that memory.
 * `released_bytes` may be NULL. */
lazyfree_status lazyfree_pool_trim(lazyfree_pool *pool, uint64_t *released_bytes);

/* The counters of a pool, which docs/counters.md explains. */
typedef struct lazyfree_pool_stats {
  uint64_t live_bytes;     /* bytes requested by the blocks that are live */
  uint64_t reserved_bytes; /* bytes held from the driver, without host_bytes */
  uint64_t peak_live_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t allocations;
  uint64_t frees;
  uint64_t reuses;       /* allocations served without new device memory */
  uint64_t driver_calls; /* calls that get, map or release memory */
  uint64_t remaps;       /* times that idle pages moved to a new address */
  uint64_t out_of_memory_errors; /* attempts that found no room, even if a spill rescued them */
  uint64_t double_frees;
  uint64_t invalid_frees;
  uint64_t failures;   /* requests, from C or Java, that found no room and that nothing rescued */
  uint64_t host_bytes; /* bytes held on the host, for the overflow and during sleep */
  uint64_t peak_host_bytes;
} lazyfree_pool_stats;

/* Reads the counters. Fields that are newer than the library that made the pool are set to 0. */
lazyfree_status lazyfree_pool_get_stats(lazyfree_pool *pool, lazyfree_pool_stats *stats,
                                        size_t stats_size);

/* Gives a size that can be allocated now without a spill, within the limit and the headroom. Use it
 * to size a workspace. A larger block may fit too, and other threads may take the room first. The
 * call visits every block. */
lazyfree_status lazyfree_pool_get_largest_block(lazyfree_pool *pool, uint64_t *bytes);

/* Writes a trace that the `replay` tool can open. It has the live blocks, and also the recent
 * operations if the pool has a flight recorder. If `path` is NULL, the trace goes to the flight
 * recorder's path, which the pool must then have.
 *
 * `written` receives the name of the file that was made, cut to `written_size` bytes as snprintf
 * would cut it. It may be NULL if `written_size` is 0. */
lazyfree_status lazyfree_pool_dump(lazyfree_pool *pool, const char *path, char *written,
                                   size_t written_size);

/* ---- Growable buffers
 *
 * A growable buffer changes its size without changing its address. It needs a pool that maps pages
 * of device memory, as a pool with the default options does on a GPU with virtual memory management.
 * Any other pool gives LAZYFREE_UNSUPPORTED.
 *
 * Resize and close only the buffers that C has created, and not those of Java. */

/* Creates an empty buffer that can grow up to `max_bytes`. The maximum costs only address space. You
 * may pass the buffer to lazyfree_use_on as a live block, but lazyfree_free refuses it. */
lazyfree_status lazyfree_growable_create(lazyfree_pool *pool, void **buffer, size_t max_bytes,
                                         struct CUstream_st *stream, lazyfree_tag tag);

/* Sets the buffer's size. Its contents are kept, up to the smaller of the old and the new size.
 *
 * Growing finds room as lazyfree_allocate does. The new bytes are not cleared, and can be used on
 * `stream` at once.
 *
 * Shrinking cannot check whether you still use the bytes that are given up. They are reused only
 * after the work queued so far on `stream`, on the streams of the buffer's earlier calls, and on
 * those declared with lazyfree_use_on. */
lazyfree_status lazyfree_growable_resize(lazyfree_pool *pool, void *buffer, size_t bytes,
                                         struct CUstream_st *stream);

/* Frees the buffer. Its memory is reused after the same work as if it had shrunk. A NULL buffer is
 * ignored. */
lazyfree_status lazyfree_growable_close(lazyfree_pool *pool, void *buffer, struct CUstream_st *stream);

/* ---- Sleep and wake
 *
 * These calls need the same kind of pool as growable buffers do, and a driver that can map pages of
 * the host. Otherwise they give LAZYFREE_UNSUPPORTED.
 *
 * No kernel or copy may use a block of the pool during either call. On a pool that the Java agent has
 * made, the calls hold back such work themselves. On any other pool you must see to that. */

/* Waits for the device, moves every live block to host memory at the same address, and returns the
 * pool's device memory to the driver. Work on the blocks still gives the right results, but slowly.
 *
 * If the host lacks room, the call returns LAZYFREE_OUT_OF_MEMORY and nothing has moved. If the pool
 * is asleep already, the call does nothing. */
lazyfree_status lazyfree_pool_sleep(lazyfree_pool *pool);

/* Moves the blocks back to the device. If the device lacks room, the call returns
 * LAZYFREE_OUT_OF_MEMORY and the pool stays asleep. If the pool is awake, the call does nothing. */
lazyfree_status lazyfree_pool_wake(lazyfree_pool *pool);

/* ---- CUDA graphs
 *
 * You may allocate and free on a stream while it is being captured, with no set-up. A block that is
 * freed on that stream stays out of all other use until the graph and its executables are destroyed.
 * The capture itself may reuse a block that it has both allocated and freed on one stream. So a launch
 * may overwrite any block that was allocated in the capture: allocate a graph's inputs before it.
 *
 * A capture scope is optional. It also protects the capture's blocks that you free later, and lets
 * you choose the moment at which all of them go back to the pool:
 *
 *   lazyfree_capture_begin(pool, &scope, &stream, 1);
 *   ... cuStreamBeginCapture; allocate, launch and free; cuStreamEndCapture ...
 *   lazyfree_capture_end(pool, scope);
 *   ... launch the graph as often as needed ...
 *   lazyfree_capture_release(pool, scope); */

/* Opens a scope on registered streams, which cannot include the NULL stream. The call waits for the
 * work queued on memory that those streams have freed.
 *
 * The scope holds every block that is allocated, freed or declared with lazyfree_use_on on those
 * streams before lazyfree_capture_end. Nothing outside the capture reuses such a block until it has
 * been freed and the scope has been released.
 *
 * Open the scope before the capture begins, if you can. A framework whose hook comes too late may open
 * it afterwards, on streams that it has registered from C beforehand. The scope then protects only
 * the calls made from that point on. */
lazyfree_status lazyfree_capture_begin(lazyfree_pool *pool, uint64_t *scope,
                                       struct CUstream_st *const *streams, size_t stream_count);

/* Opens or extends a shared scope. That is a scope for several graphs that share their memory because
 * no two of them ever run at the same time, like those of a libtorch graph pool.
 *  - If `*scope` is 0, the call opens a new scope as lazyfree_capture_begin does, and sets `*scope`.
 *  - If the scope has been ended, the call opens it again for the next capture.
 *  - If the scope is open, the call adds `stream` to it. Do that for each stream that joins the
 *    capture. Only in this case may the stream be one that is not registered.
 *
 *   uint64_t scope = 0;
 *   for (int i = 0; i < graphs; i++) {
 *     lazyfree_capture_share(pool, &scope, stream);
 *     ... cuStreamBeginCapture; allocate, launch and free; cuStreamEndCapture ...
 *     lazyfree_capture_end(pool, scope);
 *   }
 *   ... launch the graphs, one at a time ...
 *   lazyfree_capture_release(pool, scope);
 *
 * Once a block that was allocated in the scope is freed, even after its own capture, the scope's later
 * captures on the same stream may reuse it. They do so even with LAZYFREE_FLAG_DELAY_REUSE, and in
 * pinned or managed memory. So order any other use of the block before their launches. A block that is
 * allocated outside a capture while the scope is open is only held, and shares no memory. */
lazyfree_status lazyfree_capture_share(lazyfree_pool *pool, uint64_t *scope,
                                       struct CUstream_st *stream);

/* Stops adding blocks to the scope. Call it after cuStreamEndCapture and before the graph's first
 * launch. If the scope was opened after its capture began, the call waits for the streams' earlier
 * work. */
lazyfree_status lazyfree_capture_end(lazyfree_pool *pool, uint64_t scope);

/* Ends the scope, and lets the pool reuse its memory. Call it when the graph will not be launched
 * again. If the scope holds any memory, the call waits for the whole device. */
lazyfree_status lazyfree_capture_release(lazyfree_pool *pool, uint64_t scope);

/* ---- Spill handlers
 *
 * An allocation that finds no room asks the pool's spill handlers to free something. It asks them in
 * the order in which they were added, and tries again for as long as one of them makes progress.
 *
 * A pool that is borrowed from Java has one list of handlers for both languages. So a Java SpillStore
 * can make room for C, and a C handler can make room for Java. A thread that the JVM does not know is
 * attached to it as a daemon while the handlers run, and is then detached. If a Java handler throws,
 * the exception is logged, and its text follows the report in lazyfree_last_error. */

/* A spill handler frees what its owner can spare, and returns nonzero if it freed anything.
 *
 * It runs on the thread whose allocation found no room, and may run on several threads at once. The
 * pool holds no lock meanwhile, so the handler may block, free, allocate or close the pool. An
 * allocation that the handler makes does not ask the handlers again. The handler must not throw or
 * call longjmp. When you allocate, hold no lock of your own that a handler needs. */
typedef int (*lazyfree_spill_handler)(void *context, uint64_t bytes_needed);

/* Adds a handler. Adding it twice with the same context gives LAZYFREE_INVALID_STATE. */
lazyfree_status lazyfree_spill_handler_add(lazyfree_pool *pool, lazyfree_spill_handler handler,
                                           void *context);

/* Removes the handler that has this context, if there is one. The call waits until no other thread
 * is in that handler, so you can then free the context. When it is made from within any spill
 * handler, it does not wait. */
lazyfree_status lazyfree_spill_handler_remove(lazyfree_pool *pool, lazyfree_spill_handler handler,
                                              void *context);

/* ---- Memory handlers for cuStateVec, cuTensorNet and cuDSS
 *
 *   custatevecDeviceMemHandler_t handler;
 *   lazyfree_pool_get_handler(pool, &handler);
 *   custatevecSetDeviceMemHandler(handle, &handler);
 *
 * Those libraries report only that their allocator failed. The reason is in the log, and in
 * lazyfree_last_error. Java gets the address of a filled handler from NativeInterop.handlerPointer or
 * NativeInterop.defaultHandlerPointer. */

/* This has the layout of all three libraries' handler types. `ctx` is the lazyfree_pool. The callbacks
 * behave as lazyfree_allocate and lazyfree_free do, and are safe to call for the life of the process. */
typedef struct lazyfree_handler {
  void *ctx;
  int (*device_alloc)(void *ctx, void **block, size_t bytes, struct CUstream_st *stream);
  int (*device_free)(void *ctx, void *block, size_t bytes, struct CUstream_st *stream);
  char name[64];
} lazyfree_handler;

/* Fills in a handler that draws from the pool. `handler` points to a lazyfree_handler, a
 * custatevecDeviceMemHandler_t, a cutensornetDeviceMemHandler_t or a cudssDeviceMemHandler_t. */
lazyfree_status lazyfree_pool_get_handler(lazyfree_pool *pool, void *handler);

/* Fills in a handler that needs no pool of yours. It draws from the GPU's default stream-ordered pool,
 * as cudaMallocAsync does. A GPU that has no such pool gives LAZYFREE_UNSUPPORTED.
 *
 * The call raises that pool's release threshold for the whole process. Idle memory then stays until
 * you call lazyfree_pool_trim(handler.ctx, NULL), or until no block has been allocated or freed through
 * the handler for 60 s. */
lazyfree_status lazyfree_get_default_handler(int device, void *handler);

/* ---- Kernel heaps
 *
 * A kernel heap lets kernels call malloc and free: see lazyfree.cuh. It is one block of the pool, with
 * the tag "kernel heap", which lazyfree_free refuses.
 *
 * Creating a heap and reading its counters use the default stream, so both are refused while a blocking
 * stream is being captured. */

/* Creates a heap of 64 KiB to 512 GiB, which kernels on any stream can use at once. `heap` receives
 * its handle, which you pass to a kernel as lazyfree::Heap{heap}. */
lazyfree_status lazyfree_heap_create(lazyfree_pool *pool, uint64_t *heap, size_t bytes);

typedef struct lazyfree_heap_stats {
  uint64_t live_bytes; /* bytes in live blocks, as rounded up to their size classes */
  uint64_t allocations;
  uint64_t frees;
  uint64_t failed_allocations;
  uint64_t double_frees;
  uint64_t invalid_frees;
} lazyfree_heap_stats;

/* Waits for the kernels queued on every stream, and reads the heap's counters. */
lazyfree_status lazyfree_heap_get_stats(lazyfree_pool *pool, uint64_t heap,
                                        lazyfree_heap_stats *stats, size_t stats_size);

/* Waits for the kernels queued on every stream, and returns the heap to the pool, with any blocks that
 * are still allocated in it. Keep a heap open for as long as a graph that uses it may be launched. */
lazyfree_status lazyfree_heap_close(lazyfree_pool *pool, uint64_t heap);

#ifdef __cplusplus
}
#endif

#endif /* LAZYFREE_H */
