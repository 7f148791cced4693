/* Every function, constant and field of the latest release's lazyfree.h. The test is that this compiles, and links to
 * the library. A new release adds lines, and none is ever changed. */
#include <lazyfree.h>

#define HAS_TYPE(value, ...) _Generic((value), __VA_ARGS__: 1, default: 0)
#define FUNCTION(result, name, ...)                                       \
  _Static_assert(HAS_TYPE(&name, result (*)(__VA_ARGS__)), #name);        \
  result (*linked_##name)(__VA_ARGS__) = name
#define CONSTANT(name, value) _Static_assert(name == value, #name)
#define FIELD(owner, name, offset, ...) \
  _Static_assert(offsetof(owner, name) == offset && HAS_TYPE(((owner *)0)->name, __VA_ARGS__), #name)

typedef struct CUstream_st *stream;

FUNCTION(const char *, lazyfree_last_error, void);
FUNCTION(int, lazyfree_pool_create, lazyfree_pool **, const lazyfree_pool_options *, size_t);
FUNCTION(int, lazyfree_pool_close, lazyfree_pool *);
FUNCTION(int, lazyfree_allocate, lazyfree_pool *, void **, size_t, stream);
FUNCTION(int, lazyfree_free, lazyfree_pool *, void *, stream);
FUNCTION(int, lazyfree_pool_trim, lazyfree_pool *, uint64_t *);
FUNCTION(int, lazyfree_pool_get_stats, lazyfree_pool *, lazyfree_pool_stats *, size_t);
FUNCTION(int, lazyfree_pool_get_handler, lazyfree_pool *, void *);
FUNCTION(int, lazyfree_get_default_handler, int, void *);
FUNCTION(int, lazyfree_heap_create, lazyfree_pool *, uint64_t *, size_t);
FUNCTION(int, lazyfree_heap_get_stats, lazyfree_pool *, uint64_t, lazyfree_heap_stats *, size_t);
FUNCTION(int, lazyfree_heap_close, lazyfree_pool *, uint64_t);
FUNCTION(int, lazyfree_tag_named, lazyfree_pool *, uint32_t *, const char *);
FUNCTION(int, lazyfree_allocate_tagged, lazyfree_pool *, void **, size_t, stream, uint32_t);
FUNCTION(int, lazyfree_free_as_allocated, lazyfree_pool *, void *);
FUNCTION(int, lazyfree_use_on, lazyfree_pool *, void *, stream);
FUNCTION(int, lazyfree_stream_register, lazyfree_pool *, stream);
FUNCTION(int, lazyfree_stream_unregister, lazyfree_pool *, stream);
FUNCTION(int, lazyfree_pool_dump, lazyfree_pool *, const char *, char *, size_t);
FUNCTION(int, lazyfree_capture_begin, lazyfree_pool *, uint64_t *, const stream *, size_t);
FUNCTION(int, lazyfree_capture_end, lazyfree_pool *, uint64_t);
FUNCTION(int, lazyfree_capture_release, lazyfree_pool *, uint64_t);
FUNCTION(int, lazyfree_spill_handler_add, lazyfree_pool *, int (*)(void *, uint64_t), void *);
FUNCTION(int, lazyfree_spill_handler_remove, lazyfree_pool *, int (*)(void *, uint64_t), void *);

_Static_assert(HAS_TYPE((lazyfree_status)0, int), "lazyfree_status");
_Static_assert(HAS_TYPE((lazyfree_tag)0, uint32_t), "lazyfree_tag");
_Static_assert(HAS_TYPE((lazyfree_spill_handler)0, int (*)(void *, uint64_t)), "lazyfree_spill_handler");
CONSTANT(LAZYFREE_OK, 0);
CONSTANT(LAZYFREE_OUT_OF_MEMORY, 1);
CONSTANT(LAZYFREE_DOUBLE_FREE, 2);
CONSTANT(LAZYFREE_INVALID_POINTER, 3);
CONSTANT(LAZYFREE_INVALID_ARGUMENT, 4);
CONSTANT(LAZYFREE_INVALID_STATE, 5);
CONSTANT(LAZYFREE_UNSUPPORTED, 6);
CONSTANT(LAZYFREE_CLOSED, 7);
CONSTANT(LAZYFREE_DRIVER_ERROR, 8);
CONSTANT(LAZYFREE_INTERNAL_ERROR, 9);
CONSTANT(LAZYFREE_STRATEGY_POOL, 0);
CONSTANT(LAZYFREE_STRATEGY_DRIVER_POOL, 1);
CONSTANT(LAZYFREE_STRATEGY_EAGER, 2);
CONSTANT(LAZYFREE_MEMORY_DEVICE, 0);
CONSTANT(LAZYFREE_MEMORY_MANAGED, 1);
CONSTANT(LAZYFREE_MEMORY_PINNED_HOST, 2);
CONSTANT(LAZYFREE_FLAG_FRUGAL, 1);
CONSTANT(LAZYFREE_FLAG_DELAY_REUSE, 2);
CONSTANT(LAZYFREE_FLAG_POISON, 4);
CONSTANT(LAZYFREE_FLAG_PLAIN_SEGMENTS, 8);
CONSTANT(LAZYFREE_FLAG_PEER_ACCESS, 16);
CONSTANT(LAZYFREE_ZERO_BYTES, UINT64_MAX);

FIELD(lazyfree_pool_options, device, 0, int32_t);
FIELD(lazyfree_pool_options, strategy, 4, int32_t);
FIELD(lazyfree_pool_options, limit_bytes, 8, uint64_t);
FIELD(lazyfree_pool_options, initial_bytes, 16, uint64_t);
FIELD(lazyfree_pool_options, simulated_bytes, 24, uint64_t);
FIELD(lazyfree_pool_options, memory, 32, int32_t);
FIELD(lazyfree_pool_options, flags, 36, uint32_t);
FIELD(lazyfree_pool_options, limit_share, 40, double);
FIELD(lazyfree_pool_options, initial_share, 48, double);
FIELD(lazyfree_pool_options, headroom_bytes, 56, uint64_t);
FIELD(lazyfree_pool_options, max_idle_bytes, 64, uint64_t);
FIELD(lazyfree_pool_options, trace_path, 72, const char *);
FIELD(lazyfree_pool_options, flight_recorder_path, 80, const char *);
FIELD(lazyfree_pool_options, name, 88, const char *);

FIELD(lazyfree_pool_stats, live_bytes, 0, uint64_t);
FIELD(lazyfree_pool_stats, reserved_bytes, 8, uint64_t);
FIELD(lazyfree_pool_stats, peak_live_bytes, 16, uint64_t);
FIELD(lazyfree_pool_stats, peak_reserved_bytes, 24, uint64_t);
FIELD(lazyfree_pool_stats, allocations, 32, uint64_t);
FIELD(lazyfree_pool_stats, frees, 40, uint64_t);
FIELD(lazyfree_pool_stats, reuses, 48, uint64_t);
FIELD(lazyfree_pool_stats, driver_calls, 56, uint64_t);
FIELD(lazyfree_pool_stats, remaps, 64, uint64_t);
FIELD(lazyfree_pool_stats, out_of_memory_errors, 72, uint64_t);
FIELD(lazyfree_pool_stats, double_frees, 80, uint64_t);
FIELD(lazyfree_pool_stats, invalid_frees, 88, uint64_t);
FIELD(lazyfree_pool_stats, failures, 96, uint64_t);

FIELD(lazyfree_heap_stats, live_bytes, 0, uint64_t);
FIELD(lazyfree_heap_stats, allocations, 8, uint64_t);
FIELD(lazyfree_heap_stats, frees, 16, uint64_t);
FIELD(lazyfree_heap_stats, failed_allocations, 24, uint64_t);
FIELD(lazyfree_heap_stats, double_frees, 32, uint64_t);
FIELD(lazyfree_heap_stats, invalid_frees, 40, uint64_t);

FIELD(lazyfree_handler, ctx, 0, void *);
FIELD(lazyfree_handler, device_alloc, 8, int (*)(void *, void **, size_t, stream));
FIELD(lazyfree_handler, device_free, 16, int (*)(void *, void *, size_t, stream));
FIELD(lazyfree_handler, name, 24, char *);
CONSTANT(sizeof(lazyfree_handler), 88);

int main(void) { return 0; }
