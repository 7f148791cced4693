/* Growable buffers, sleep and overflow, on the simulated device. */
#include "check.h"

static lazyfree_pool *overflowing_pool(void) {
  lazyfree_pool_options options = {.limit_bytes = 8 * MIB, .simulated_bytes = 1024 * MIB, .overflow_bytes = 16 * MIB};
  lazyfree_pool *pool;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  return pool;
}

struct spare { lazyfree_pool *pool; void *buffer; size_t size; };

static int shrink_a_little(void *context, uint64_t bytes_needed) {
  struct spare *spare = context;
  return bytes_needed > 0 && spare->size > 0 &&
         lazyfree_growable_resize(spare->pool, spare->buffer, spare->size -= 2 * MIB, NULL) == LAZYFREE_OK;
}

static void a_buffer_grows_by_spilling_and_a_failure_changes_nothing(void) {
  struct spare spare = {simulated_pool(64 * MIB), NULL, 40 * MIB};
  lazyfree_pool *pool = spare.pool;
  lazyfree_tag tag;
  void *buffer;
  OK(lazyfree_tag_named(pool, &tag, "cache"));
  OK(lazyfree_growable_create(pool, &buffer, 1024 * MIB, simulated_stream(1), tag));
  OK(lazyfree_growable_create(pool, &spare.buffer, spare.size, NULL, 0));
  OK(lazyfree_growable_resize(pool, spare.buffer, spare.size, NULL));
  OK(lazyfree_growable_resize(pool, buffer, 20 * MIB, simulated_stream(1)));
  FAILS(lazyfree_growable_resize(pool, buffer, 60 * MIB, simulated_stream(1)), LAZYFREE_OUT_OF_MEMORY, "cache 20");
  CHECK(stats_of(pool).live_bytes == 60 * MIB && stats_of(pool).failures == 1);
  OK(lazyfree_spill_handler_add(pool, shrink_a_little, &spare));
  OK(lazyfree_growable_resize(pool, buffer, 60 * MIB, simulated_stream(1)));
  CHECK(spare.size == 4 * MIB);
  OK(lazyfree_growable_close(pool, buffer, simulated_stream(1)));
  OK(lazyfree_growable_close(pool, spare.buffer, NULL));
  CHECK(stats_of(pool).live_bytes == 0);
  OK(lazyfree_pool_close(pool));
}

static void misuse_is_refused(void) {
  lazyfree_pool *pool = simulated_pool(0);
  void *buffer, *block;
  FAILS(lazyfree_growable_create(pool, NULL, MIB, NULL, 0), LAZYFREE_INVALID_ARGUMENT, "buffer");
  FAILS(lazyfree_growable_create(pool, &buffer, MIB, NULL, 999), LAZYFREE_INVALID_ARGUMENT, "tag");
  FAILS(lazyfree_growable_create(pool, &buffer, SIZE_MAX, NULL, 0), LAZYFREE_INVALID_ARGUMENT, "addresses");
  OK(lazyfree_growable_create(pool, &buffer, MIB, NULL, 0));
  OK(lazyfree_allocate(pool, &block, MIB, NULL));
  FAILS(lazyfree_growable_resize(pool, buffer, SIZE_MAX, NULL), LAZYFREE_INVALID_ARGUMENT, "maximum");
  FAILS(lazyfree_growable_resize(pool, block, 1, NULL), LAZYFREE_INVALID_POINTER, "growable");
  FAILS(lazyfree_growable_resize(pool, NULL, 1, NULL), LAZYFREE_INVALID_POINTER, "growable");
  FAILS(lazyfree_growable_close(pool, block, NULL), LAZYFREE_INVALID_POINTER, "growable");
  CHECK(lazyfree_free(pool, buffer, NULL) == LAZYFREE_INVALID_POINTER);
  OK(lazyfree_growable_close(pool, NULL, NULL));
  OK(lazyfree_growable_close(pool, buffer, NULL));
  FAILS(lazyfree_growable_close(pool, buffer, NULL), LAZYFREE_INVALID_POINTER, "growable");
  OK(lazyfree_pool_close(pool));
  OK(lazyfree_growable_close(pool, buffer, NULL));
  CHECK(lazyfree_growable_resize(pool, buffer, 1, NULL) == LAZYFREE_CLOSED);
  CHECK(lazyfree_pool_sleep(pool) == LAZYFREE_CLOSED && lazyfree_pool_wake(NULL) == LAZYFREE_INVALID_ARGUMENT);
}

static void the_overflow_comes_after_spilling(void) {
  struct spare spare = {overflowing_pool(), NULL, 8 * MIB};
  lazyfree_pool *pool = spare.pool;
  void *block, *on_host, *buffer;
  OK(lazyfree_growable_create(pool, &spare.buffer, spare.size, NULL, 0));
  OK(lazyfree_growable_resize(pool, spare.buffer, spare.size, NULL));
  OK(lazyfree_spill_handler_add(pool, shrink_a_little, &spare));
  OK(lazyfree_allocate(pool, &block, 8 * MIB, NULL));
  CHECK(stats_of(pool).peak_host_bytes == 0);
  OK(lazyfree_allocate(pool, &on_host, 12 * MIB, NULL));
  OK(lazyfree_growable_create(pool, &buffer, 64 * MIB, NULL, 0));
  OK(lazyfree_growable_resize(pool, buffer, 4 * MIB, NULL));
  CHECK(stats_of(pool).host_bytes == 16 * MIB && stats_of(pool).reserved_bytes == 8 * MIB);
  FAILS(lazyfree_allocate(pool, &block, 1, NULL), LAZYFREE_OUT_OF_MEMORY, "overflow 16");
  OK(lazyfree_free(pool, on_host, NULL));
  OK(lazyfree_pool_trim(pool, NULL));
  CHECK(stats_of(pool).host_bytes == 4 * MIB && stats_of(pool).failures == 1);
  OK(lazyfree_pool_close(pool));
}

static void a_pool_sleeps_and_wakes(void) {
  lazyfree_pool *pool = simulated_pool(0);
  void *block;
  OK(lazyfree_allocate(pool, &block, 32 * MIB, NULL));
  OK(lazyfree_pool_sleep(pool));
  CHECK(stats_of(pool).host_bytes == 32 * MIB && stats_of(pool).reserved_bytes == 0);
  OK(lazyfree_pool_wake(pool));
  CHECK(stats_of(pool).host_bytes == 0 && stats_of(pool).reserved_bytes == 32 * MIB);
  OK(lazyfree_free(pool, block, NULL));
  OK(lazyfree_pool_close(pool));
}

static void a_pool_of_segments_refuses_all_three(void) {
  lazyfree_pool_options options = {.simulated_bytes = 1024 * MIB, .flags = LAZYFREE_FLAG_PLAIN_SEGMENTS};
  lazyfree_pool *pool;
  void *buffer;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  FAILS(lazyfree_growable_create(pool, &buffer, MIB, NULL, 0), LAZYFREE_UNSUPPORTED, "segments");
  FAILS(lazyfree_pool_sleep(pool), LAZYFREE_UNSUPPORTED, "segments");
  OK(lazyfree_pool_close(pool));
  options.overflow_bytes = 16 * MIB;
  FAILS(lazyfree_pool_create(&pool, &options, sizeof options), LAZYFREE_UNSUPPORTED, "segments");
}

int main(void) {
  RUN(a_buffer_grows_by_spilling_and_a_failure_changes_nothing);
  RUN(misuse_is_refused);
  RUN(the_overflow_comes_after_spilling);
  RUN(a_pool_sleeps_and_wakes);
  RUN(a_pool_of_segments_refuses_all_three);
  return 0;
}
