/* Bad input, and structures from other releases of the header. */
#include <math.h>

#include "check.h"

#define INVALID(call, words) FAILS(call, LAZYFREE_INVALID_ARGUMENT, words)

static lazyfree_pool *pool;

static void a_null_pool_gets_a_status(void) {
  lazyfree_pool_stats stats;
  lazyfree_heap_stats heap_stats;
  lazyfree_handler handler;
  void *block;
  uint64_t heap = 0;
  INVALID(lazyfree_pool_close(NULL), "`pool` is NULL");
  INVALID(lazyfree_allocate(NULL, &block, 1, NULL), "`pool` is NULL");
  INVALID(lazyfree_free(NULL, NULL, NULL), "`pool` is NULL");
  INVALID(lazyfree_pool_trim(NULL, NULL), "`pool` is NULL");
  INVALID(lazyfree_pool_get_stats(NULL, &stats, sizeof stats), "`pool` is NULL");
  INVALID(lazyfree_pool_get_handler(NULL, &handler), "`pool` is NULL");
  INVALID(lazyfree_heap_create(NULL, &heap, MIB), "`pool` is NULL");
  INVALID(lazyfree_heap_get_stats(NULL, heap, &heap_stats, sizeof heap_stats), "`pool` is NULL");
  INVALID(lazyfree_heap_close(NULL, heap), "`pool` is NULL");
  OK(lazyfree_pool_get_handler(pool, &handler));
  INVALID(handler.device_alloc(NULL, &block, 1, NULL), "`pool` is NULL");
  INVALID(handler.device_free(NULL, NULL, 0, NULL), "`pool` is NULL");
  INVALID(lazyfree_pool_trim((lazyfree_pool *)&handler, NULL), "is not a lazyfree_pool");
}

static void a_null_output_gets_a_status_and_allocates_nothing(void) {
  lazyfree_pool *other;
  uint64_t heap;
  INVALID(lazyfree_pool_create(NULL, NULL, 0), "`pool` is NULL");
  INVALID(lazyfree_pool_create(&other, NULL, sizeof(lazyfree_pool_options)), "`options` is NULL");
  INVALID(lazyfree_allocate(pool, NULL, 1, NULL), "`block` is NULL");
  INVALID(lazyfree_pool_get_stats(pool, NULL, sizeof(lazyfree_pool_stats)), "`stats` is NULL");
  INVALID(lazyfree_pool_get_handler(pool, NULL), "`handler` is NULL");
  INVALID(lazyfree_get_default_handler(0, NULL), "`handler` is NULL");
  INVALID(lazyfree_heap_create(pool, NULL, MIB), "`heap` is NULL");
  CHECK(stats_of(pool).allocations == 0);
  OK(lazyfree_heap_create(pool, &heap, MIB));
  INVALID(lazyfree_heap_get_stats(pool, heap, NULL, sizeof(lazyfree_heap_stats)), "`stats` is NULL");
  OK(lazyfree_heap_close(pool, heap));
}

static lazyfree_status create_with(lazyfree_pool_options options) {
  lazyfree_pool *other;
  options.simulated_bytes = 64 * MIB;
  return lazyfree_pool_create(&other, &options, sizeof options);
}

static void values_out_of_range_are_named(void) {
  lazyfree_handler handler;
  void *block = &block;
  uint64_t heap;
  INVALID(create_with((lazyfree_pool_options){.device = -1}), "device must not be negative");
  INVALID(create_with((lazyfree_pool_options){.strategy = 3}), "strategy");
  INVALID(create_with((lazyfree_pool_options){.initial_bytes = 128 * MIB}), "initial size");
  INVALID(lazyfree_get_default_handler(-1, &handler), "device must not be negative");
  INVALID(lazyfree_allocate(pool, &block, 1, (struct CUstream_st *)UINTPTR_MAX), "not a CUDA stream");
  FAILS(lazyfree_allocate(pool, &block, SIZE_MAX, NULL), LAZYFREE_OUT_OF_MEMORY, "out of GPU memory");
  CHECK(block == &block);
  INVALID(lazyfree_heap_create(pool, &heap, 65535), "not 65535 bytes");
  INVALID(lazyfree_heap_create(pool, &heap, SIZE_MAX), "a kernel heap has");
  FAILS(lazyfree_heap_close(pool, 0), LAZYFREE_INVALID_POINTER, "not an open kernel heap");
}

static void bad_frees_are_told_apart_and_counted(void) {
  void *block;
  OK(lazyfree_allocate(pool, &block, MIB, NULL));
  FAILS(lazyfree_free(pool, (char *)block + 256, NULL), LAZYFREE_INVALID_POINTER, "inside the block");
  FAILS(lazyfree_free(pool, (void *)0x100, NULL), LAZYFREE_INVALID_POINTER, "not an address from this");
  OK(lazyfree_free(pool, block, NULL));
  FAILS(lazyfree_free(pool, block, NULL), LAZYFREE_DOUBLE_FREE, "double free");
  CHECK(stats_of(pool).double_frees == 1 && stats_of(pool).invalid_frees == 2);
}

static void newer_options_are_taken_unless_they_are_set(void) {
  struct {
    lazyfree_pool_options known;
    uint64_t newer;
  } options = {{.simulated_bytes = 64 * MIB}, 0};
  lazyfree_pool *other;
  OK(lazyfree_pool_create(&other, &options.known, sizeof options));
  OK(lazyfree_pool_close(other));
  options.newer = 1;
  FAILS(lazyfree_pool_create(&other, &options.known, sizeof options), LAZYFREE_UNSUPPORTED, "newer");
  INVALID(lazyfree_pool_create(&other, &options.known, sizeof &options), "`options_size` is 8");
}

static void the_first_releases_options_end_where_they_did(void) {
  lazyfree_pool_options options = {.simulated_bytes = 64 * MIB, .memory = 99, .flags = ~0u};
  lazyfree_pool *other;
  OK(lazyfree_pool_create(&other, &options, offsetof(lazyfree_pool_options, memory)));
  OK(lazyfree_pool_close(other));
  INVALID(lazyfree_pool_create(&other, &options, sizeof options - 4), "inside a field");
}

static void options_that_make_no_sense_are_named(void) {
  INVALID(create_with((lazyfree_pool_options){.memory = 3}), "LAZYFREE_MEMORY_ constant");
  INVALID(create_with((lazyfree_pool_options){.limit_share = 1.5}), "share of free memory");
  INVALID(create_with((lazyfree_pool_options){.initial_share = NAN}), "share of free memory");
  INVALID(create_with((lazyfree_pool_options){.limit_bytes = 8 * MIB, .limit_share = 0.5}), "`limit_share`");
  INVALID(create_with((lazyfree_pool_options){.initial_bytes = 1, .initial_share = 0.5}), "`initial_share`");
  INVALID(create_with((lazyfree_pool_options){.trace_path = "\xff"}), "not UTF-8");
  FAILS(create_with((lazyfree_pool_options){.flags = 1 << 20}), LAZYFREE_UNSUPPORTED, "flags 0x100000");
  INVALID(create_with((lazyfree_pool_options){.flags = LAZYFREE_FLAG_PLAIN_SEGMENTS | LAZYFREE_FLAG_PEER_ACCESS}),
          "cudaDeviceEnablePeerAccess");
  INVALID(create_with((lazyfree_pool_options){.strategy = LAZYFREE_STRATEGY_DRIVER_POOL,
                                              .flags = LAZYFREE_FLAG_PLAIN_SEGMENTS}),
          "no plain segments");
}

static void bad_tags_scopes_and_handlers_are_named(void) {
  struct CUstream_st *stream = simulated_stream(1), *legacy = NULL;
  lazyfree_tag tag;
  uint64_t scope = 0;
  void *block;
  INVALID(lazyfree_tag_named(pool, NULL, "name"), "`tag` is NULL");
  INVALID(lazyfree_tag_named(pool, &tag, NULL), "`name` is NULL");
  INVALID(lazyfree_tag_named(pool, &tag, "\xff"), "not UTF-8");
  INVALID(lazyfree_allocate_tagged(pool, &block, 1, NULL, 65537), "65537 is not a tag");
  INVALID(lazyfree_capture_begin(pool, NULL, &stream, 1), "`scope` is NULL");
  INVALID(lazyfree_capture_begin(pool, &scope, NULL, 1), "`streams` is NULL");
  INVALID(lazyfree_capture_begin(pool, &scope, NULL, 0), "needs registered streams");
  INVALID(lazyfree_capture_begin(pool, &scope, &legacy, 1), "default stream");
  FAILS(lazyfree_capture_begin(pool, &scope, &stream, 1), LAZYFREE_INVALID_STATE, "not registered");
  INVALID(lazyfree_capture_share(pool, NULL, stream), "`scope` is NULL");
  INVALID(lazyfree_capture_share(pool, &scope, legacy), "default stream");
  FAILS(lazyfree_capture_share(pool, &scope, stream), LAZYFREE_INVALID_STATE, "not registered");
  INVALID(lazyfree_capture_end(pool, scope), "0 is not a capture scope");
  INVALID(lazyfree_spill_handler_add(pool, NULL, NULL), "`handler` is NULL");
  INVALID(lazyfree_spill_handler_remove(pool, NULL, NULL), "`handler` is NULL");
  INVALID(lazyfree_use_on(NULL, NULL, NULL), "`pool` is NULL");
  FAILS(lazyfree_use_on(pool, (void *)0x100, stream), LAZYFREE_INVALID_POINTER, "not an address from this");
}

static void newer_counters_read_as_zero(void) {
  struct {
    lazyfree_pool_stats known;
    uint64_t newer, beyond;
  } stats = {{0}, 7, 7};
  OK(lazyfree_pool_get_stats(pool, &stats.known, sizeof stats - sizeof stats.beyond));
  CHECK(stats.known.allocations > 0 && stats.newer == 0 && stats.beyond == 7);
  INVALID(lazyfree_pool_get_stats(pool, &stats.known, sizeof &stats), "`stats_size` is 8");
  INVALID(lazyfree_pool_get_stats(pool, &stats.known, SIZE_MAX), "`stats_size`");
}

int main(void) {
  pool = simulated_pool(0);
  RUN(a_null_pool_gets_a_status);
  RUN(a_null_output_gets_a_status_and_allocates_nothing);
  RUN(values_out_of_range_are_named);
  RUN(bad_frees_are_told_apart_and_counted);
  RUN(newer_options_are_taken_unless_they_are_set);
  RUN(the_first_releases_options_end_where_they_did);
  RUN(options_that_make_no_sense_are_named);
  RUN(bad_tags_scopes_and_handlers_are_named);
  RUN(newer_counters_read_as_zero);
  return lazyfree_pool_close(pool);
}
