/* Pools, handlers and kernel heaps on the simulated device. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void freed_memory_is_reused_and_trimmed(void) {
  lazyfree_pool *pool = simulated_pool(0);
  void *first, *second;
  OK(lazyfree_allocate(pool, &first, 3 * MIB + 1, simulated_stream(1)));
  CHECK(first != NULL && (uintptr_t)first % 256 == 0);
  OK(lazyfree_free(pool, first, simulated_stream(1)));
  const uint64_t driver_calls = stats_of(pool).driver_calls;
  OK(lazyfree_allocate(pool, &second, 3 * MIB + 1, simulated_stream(1)));
  const lazyfree_pool_stats stats = stats_of(pool);
  CHECK(second == first && driver_calls > 0 && stats.driver_calls == driver_calls);
  CHECK(stats.allocations == 2 && stats.frees == 1 && stats.reuses == 1);
  CHECK(stats.live_bytes == 3 * MIB + 1 && stats.peak_live_bytes == stats.live_bytes);

  uint64_t released;
  OK(lazyfree_free(pool, second, simulated_stream(2)));
  OK(lazyfree_pool_trim(pool, &released));
  CHECK(released == stats.reserved_bytes && stats_of(pool).reserved_bytes == 0);
  CHECK(stats_of(pool).peak_reserved_bytes == released);
  OK(lazyfree_pool_trim(pool, NULL));
  OK(lazyfree_pool_close(pool));
}

static void a_registered_stream_is_named_by_its_handle(void) {
  lazyfree_pool *pool = simulated_pool(0);
  struct CUstream_st *stream = simulated_stream(1);
  void *kept, *block;
  OK(lazyfree_allocate(pool, &kept, MIB, stream));
  OK(lazyfree_stream_register(pool, stream));
  OK(lazyfree_stream_register(pool, NULL));
  FAILS(lazyfree_stream_register(pool, stream), LAZYFREE_INVALID_STATE, "already registered");
  FAILS(lazyfree_stream_register(pool, (struct CUstream_st *)2), LAZYFREE_INVALID_ARGUMENT, "per-thread");
  OK(lazyfree_allocate(pool, &block, MIB, stream));
  OK(lazyfree_free(pool, block, stream));
  FAILS(lazyfree_free(pool, block, stream), LAZYFREE_DOUBLE_FREE, "double free");
  OK(lazyfree_stream_unregister(pool, stream));
  FAILS(lazyfree_stream_unregister(pool, stream), LAZYFREE_INVALID_STATE, "not registered");
  OK(lazyfree_free(pool, kept, stream));
  CHECK(stats_of(pool).live_bytes == 0);
  OK(lazyfree_stream_register(pool, stream));
  OK(lazyfree_pool_close(pool));
  OK(lazyfree_stream_unregister(pool, stream));
}

static void nothing_is_allocated_for_zero_bytes(void) {
  lazyfree_pool *pool = simulated_pool(0);
  void *block = &block;
  OK(lazyfree_allocate(pool, &block, 0, NULL));
  CHECK(block == NULL);
  OK(lazyfree_free(pool, NULL, NULL));
  CHECK(stats_of(pool).allocations == 0 && stats_of(pool).frees == 0);
  OK(lazyfree_pool_close(pool));
}

static void options_take_effect(void) {
  lazyfree_pool_options options = {.simulated_bytes = 1024 * MIB, .initial_bytes = 8 * MIB};
  lazyfree_pool *pool;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  CHECK(stats_of(pool).reserved_bytes == 8 * MIB);
  OK(lazyfree_pool_close(pool));

  /* What stays reserved after a free of 256 bytes tells the strategies apart. */
  const uint64_t kept[] = {[LAZYFREE_STRATEGY_POOL] = 2 * MIB,
                           [LAZYFREE_STRATEGY_DRIVER_POOL] = 256,
                           [LAZYFREE_STRATEGY_EAGER] = 0};
  options.initial_bytes = 0;
  for (options.strategy = 0; options.strategy < 3; ++options.strategy) {
    void *block;
    OK(lazyfree_pool_create(&pool, &options, sizeof options));
    OK(lazyfree_allocate(pool, &block, 256, NULL));
    OK(lazyfree_free(pool, block, NULL));
    CHECK(stats_of(pool).reserved_bytes == kept[options.strategy]);
    OK(lazyfree_pool_close(pool));
  }
}

static lazyfree_pool *pool_with(lazyfree_pool_options options) {
  lazyfree_pool *pool;
  options.simulated_bytes = 1024 * MIB;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  return pool;
}

static void *take(lazyfree_pool *pool, size_t bytes, struct CUstream_st *stream) {
  void *block;
  OK(lazyfree_allocate(pool, &block, bytes, stream));
  return block;
}

static void shares_headroom_and_the_cap_on_idle_bytes_take_effect(void) {
  lazyfree_pool *pool = pool_with((lazyfree_pool_options){.limit_share = 0.5, .initial_share = 0.25});
  void *block;
  CHECK(stats_of(pool).reserved_bytes == 256 * MIB);
  FAILS(lazyfree_allocate(pool, &block, 513 * MIB, NULL), LAZYFREE_OUT_OF_MEMORY, "limit 512 MiB");
  OK(lazyfree_pool_close(pool));

  pool = pool_with((lazyfree_pool_options){.headroom_bytes = 100 * MIB});
  FAILS(lazyfree_allocate(pool, &block, 925 * MIB, NULL), LAZYFREE_OUT_OF_MEMORY, "headroom 100 MiB");
  OK(lazyfree_pool_close(pool));

  pool = pool_with(
      (lazyfree_pool_options){.headroom_bytes = LAZYFREE_ZERO_BYTES, .max_idle_bytes = LAZYFREE_ZERO_BYTES});
  OK(lazyfree_free(pool, take(pool, 1024 * MIB, NULL), NULL));
  CHECK(stats_of(pool).reserved_bytes == 0);
  OK(lazyfree_pool_close(pool));
}

static uint64_t reserved_after_a_hole_is_outgrown(uint32_t flags) {
  lazyfree_pool *pool = pool_with((lazyfree_pool_options){.flags = flags | LAZYFREE_FLAG_PLAIN_SEGMENTS});
  void *hole = take(pool, 128 * MIB, NULL);
  take(pool, 192 * MIB, NULL);
  OK(lazyfree_free(pool, hole, NULL));
  take(pool, 256 * MIB, NULL);
  const uint64_t reserved = stats_of(pool).reserved_bytes;
  OK(lazyfree_pool_close(pool));
  return reserved;
}

static void await_clean_exit(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void exiting_flushes_a_trace_and_a_forked_child_adds_nothing(void) {
  char path[] = "/tmp/lazyfree-trace-XXXXXX";
  FILE *trace = fdopen(mkstemp(path), "r");
  fflush(NULL);
  const pid_t recorder = fork();
  if (recorder == 0) {
    lazyfree_pool *pool = pool_with((lazyfree_pool_options){.trace_path = path});
    void *block;
    for (int i = 0; i < 100; ++i) OK(lazyfree_allocate(pool, &block, 1, NULL));
    const pid_t child = fork();
    if (child == 0) exit(0);
    await_clean_exit(child);
    exit(0);
  }
  await_clean_exit(recorder);
  int lines = 0;
  for (char line[512]; fgets(line, sizeof line, trace);) lines += line[0] != '#';
  CHECK(lines == 101 && fclose(trace) == 0 && unlink(path) == 0);
}

static void idle_pages_go_back_and_the_timer_hinders_neither_a_fork_nor_an_exit(void) {
  lazyfree_pool *keeping = pool_with((lazyfree_pool_options){.idle_timeout_ms = LAZYFREE_NO_TIMEOUT});
  lazyfree_pool *pool = pool_with((lazyfree_pool_options){.idle_timeout_ms = 1});
  OK(lazyfree_free(keeping, take(keeping, 8 * MIB, NULL), NULL));
  fflush(NULL);
  for (int i = 0; i < 20; ++i) {
    OK(lazyfree_free(pool, take(pool, 8 * MIB, NULL), NULL));
    const pid_t child = fork();
    if (child == 0) {
      OK(lazyfree_pool_close(pool));
      pool = pool_with((lazyfree_pool_options){.idle_timeout_ms = 1});
      OK(lazyfree_free(pool, take(pool, 8 * MIB, NULL), NULL));
    }
    while (stats_of(pool).reserved_bytes > 0) sched_yield();
    if (child == 0) exit(0);
    await_clean_exit(child);
  }
  CHECK(stats_of(keeping).reserved_bytes == 8 * MIB);
  OK(lazyfree_pool_close(keeping));
  OK(lazyfree_pool_close(pool));
}

static void flags_the_kind_of_memory_and_the_trace_take_effect(void) {
  char path[] = "/tmp/lazyfree-trace-XXXXXX", rows[2048] = "";
  const int file = mkstemp(path);
  const uint32_t flags = LAZYFREE_FLAG_DELAY_REUSE | LAZYFREE_FLAG_POISON;
  lazyfree_pool *pool =
      pool_with((lazyfree_pool_options){.memory = LAZYFREE_MEMORY_PINNED_HOST, .flags = flags, .trace_path = path});
  unsigned char *block = take(pool, 4321, NULL);
  CHECK(block[0] == 0xFF && block[4320] == 0xFF);
  OK(lazyfree_free(pool, block, NULL));
  CHECK(take(pool, 4321, NULL) != block);
  OK(lazyfree_pool_close(pool));
  CHECK(read(file, rows, sizeof rows - 1) > 0 && strstr(rows, ",4321,"));
  OK(unlink(path));
  CHECK(reserved_after_a_hole_is_outgrown(LAZYFREE_FLAG_FRUGAL) < reserved_after_a_hole_is_outgrown(0));
}

static int has_text(const char *path, const char *words) {
  char text[4096] = "";
  FILE *file = fopen(path, "r");
  CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
  return strstr(text, words) != NULL;
}

static void a_failure_is_dumped_and_so_is_the_pool_on_demand(void) {
  char folder[] = "/tmp/lazyfree-dumps-XXXXXX", path[64], written[64], cut[5];
  snprintf(path, sizeof path, "%s/job.csv", mkdtemp(folder));
  lazyfree_pool *pool = pool_with((lazyfree_pool_options){.flight_recorder_path = path, .name = "solver"});
  void *block = take(pool, 4321, NULL);
  FAILS(lazyfree_allocate(pool, &block, (size_t)1 << 50, NULL), LAZYFREE_OUT_OF_MEMORY, path);
  CHECK(has_text(path, "name=solver") && has_text(path, "#lazyfree failed"));
  OK(lazyfree_pool_dump(pool, NULL, written, sizeof written));
  CHECK(strcmp(written, path) != 0 && has_text(written, ",4321,") && stats_of(pool).failures == 1);
  OK(unlink(written) | unlink(path));
  OK(lazyfree_pool_dump(pool, path, cut, sizeof cut));
  CHECK(strcmp(cut, "/tmp") == 0 && unlink(path) == 0);
  OK(lazyfree_pool_dump(pool, path, NULL, 0));
  FAILS(lazyfree_pool_dump(pool, path, NULL, 8), LAZYFREE_INVALID_ARGUMENT, "`written` is NULL");
  OK(unlink(path) | rmdir(folder));
  FAILS(lazyfree_pool_dump(pool, path, NULL, 0), LAZYFREE_INVALID_ARGUMENT, "No such file");
  OK(lazyfree_pool_close(pool));
  FAILS(lazyfree_pool_dump(pool, path, NULL, 0), LAZYFREE_CLOSED, "closed");
}

static void tags_name_the_holders(void) {
  lazyfree_pool *pool = simulated_pool(8 * MIB);
  lazyfree_tag weights, again;
  void *block;
  OK(lazyfree_tag_named(pool, &weights, "weights, größte"));
  OK(lazyfree_tag_named(pool, &again, "weights, größte"));
  CHECK(weights == again && weights != 0);
  OK(lazyfree_allocate_tagged(pool, &block, 6 * MIB, NULL, weights));
  OK(lazyfree_allocate_tagged(pool, &block, 2 * MIB, NULL, 0));
  FAILS(lazyfree_allocate(pool, &block, MIB, NULL), LAZYFREE_OUT_OF_MEMORY, "weights, größte 6");
  CHECK(strstr(lazyfree_last_error(), "native code 2"));
  OK(lazyfree_pool_close(pool));
}

static void a_block_in_use_on_another_stream_is_not_reused_at_once(void) {
  lazyfree_pool *pool = simulated_pool(0);
  void *block = take(pool, 4096, simulated_stream(1));
  OK(lazyfree_free(pool, block, simulated_stream(1)));
  CHECK(take(pool, 4096, simulated_stream(1)) == block);
  OK(lazyfree_use_on(pool, block, simulated_stream(2)));
  OK(lazyfree_use_on(pool, NULL, simulated_stream(2)));
  OK(lazyfree_free_as_allocated(pool, block));
  CHECK(take(pool, 4096, simulated_stream(1)) != block && stats_of(pool).live_bytes == 4096);
  OK(lazyfree_pool_close(pool));
}

static void a_scope_holds_its_blocks_until_it_is_released(void) {
  lazyfree_pool *pool = simulated_pool(8 * MIB), *other = simulated_pool(0);
  struct CUstream_st *streams[] = {simulated_stream(1), simulated_stream(2)};
  uint64_t scope;
  void *block;
  for (int i = 0; i < 2; i++) OK(lazyfree_stream_register(pool, streams[i]));
  OK(lazyfree_capture_begin(pool, &scope, streams, 2));
  for (int i = 0; i < 2; i++) OK(lazyfree_free(pool, take(pool, 4 * MIB, streams[i]), streams[i]));
  FAILS(lazyfree_stream_unregister(pool, streams[0]), LAZYFREE_INVALID_STATE, "capture scope");
  OK(lazyfree_capture_end(pool, scope));
  FAILS(lazyfree_capture_release(other, scope), LAZYFREE_INVALID_ARGUMENT, "not a capture scope of this pool");
  CHECK(lazyfree_allocate(pool, &block, 2 * MIB, NULL) == LAZYFREE_OUT_OF_MEMORY);
  OK(lazyfree_capture_release(pool, scope));
  FAILS(lazyfree_capture_release(pool, scope), LAZYFREE_INVALID_ARGUMENT, "has been released");
  take(pool, 8 * MIB, NULL);

  OK(lazyfree_capture_begin(pool, &scope, streams, 1));
  OK(lazyfree_pool_close(pool));
  OK(lazyfree_capture_end(pool, scope));
  OK(lazyfree_capture_release(pool, scope));
  CHECK(lazyfree_capture_begin(pool, &scope, streams, 1) == LAZYFREE_CLOSED);
  OK(lazyfree_pool_close(other));
}

static void the_handler_shares_the_limit_and_counters(void) {
  lazyfree_pool *pool = simulated_pool(8 * MIB);
  lazyfree_handler handler;
  void *mine, *theirs;
  CHECK(sizeof handler == 88 && offsetof(lazyfree_handler, name) == 24);
  OK(lazyfree_pool_get_handler(pool, &handler));
  CHECK(handler.ctx == pool && strcmp(handler.name, "lazyfree") == 0);
  OK(lazyfree_allocate(pool, &mine, 6 * MIB, NULL));
  FAILS(handler.device_alloc(handler.ctx, &theirs, 4 * MIB, simulated_stream(1)),
        LAZYFREE_OUT_OF_MEMORY, "limit reached");
  OK(lazyfree_free(pool, mine, NULL));
  OK(handler.device_alloc(handler.ctx, &theirs, 4 * MIB, simulated_stream(1)));
  CHECK(stats_of(pool).live_bytes == 4 * MIB && stats_of(pool).out_of_memory_errors == 1);
  OK(handler.device_free(handler.ctx, theirs, 4 * MIB, simulated_stream(2)));
  CHECK(stats_of(pool).live_bytes == 0);
  OK(lazyfree_pool_close(pool));
}

static void a_closed_pool_refuses_all_but_frees(void) {
  lazyfree_pool *pool = simulated_pool(0);
  lazyfree_handler handler;
  lazyfree_pool_stats stats;
  lazyfree_heap_stats heap_stats;
  void *block;
  uint64_t heap;
  OK(lazyfree_pool_get_handler(pool, &handler));
  OK(handler.device_alloc(handler.ctx, &block, MIB, NULL));
  OK(lazyfree_heap_create(pool, &heap, MIB));
  OK(lazyfree_pool_close(pool));

  FAILS(handler.device_alloc(handler.ctx, &block, MIB, NULL), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_allocate(pool, &block, MIB, NULL), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_pool_trim(pool, NULL), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_pool_get_stats(pool, &stats, sizeof stats), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_pool_get_handler(pool, &handler), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_heap_create(pool, &heap, MIB), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_heap_get_stats(pool, heap, &heap_stats, sizeof heap_stats), LAZYFREE_CLOSED, "closed");
  OK(handler.device_free(handler.ctx, block, MIB, simulated_stream(1)));
  OK(lazyfree_free(pool, block, NULL));
  OK(lazyfree_heap_close(pool, heap));
  OK(lazyfree_pool_close(pool));
}

static void a_kernel_heap_is_one_guarded_block(void) {
  lazyfree_pool *pool = simulated_pool(8 * MIB);
  lazyfree_heap_stats stats, zeros = {0};
  uint64_t heap, other;
  OK(lazyfree_heap_create(pool, &heap, 8 * MIB));
  CHECK(stats_of(pool).live_bytes == 8 * MIB);
  memset(&stats, 0xFF, sizeof stats);
  OK(lazyfree_heap_get_stats(pool, heap, &stats, sizeof stats));
  CHECK(memcmp(&stats, &zeros, sizeof stats) == 0);
  FAILS(lazyfree_heap_create(pool, &other, MIB), LAZYFREE_OUT_OF_MEMORY, "kernel heap");
  CHECK(lazyfree_free(pool, (void *)(uintptr_t)heap, NULL) == LAZYFREE_INVALID_POINTER);
  OK(lazyfree_heap_close(pool, heap));
  FAILS(lazyfree_heap_close(pool, heap), LAZYFREE_INVALID_POINTER, "not an open kernel heap");

  void *block;
  OK(lazyfree_allocate(pool, &block, 8 * MIB, NULL));
  CHECK((uintptr_t)block == heap);
  FAILS(lazyfree_heap_close(pool, heap), LAZYFREE_INVALID_POINTER, "not an open kernel heap");
  CHECK(stats_of(pool).live_bytes == 8 * MIB);
  OK(lazyfree_pool_close(pool));
}

struct worker {
  pthread_t thread;
  lazyfree_handler handler;
  struct CUstream_st *stream;
};

static void *allocate_until_closed(void *argument) {
  const struct worker *it = argument;
  void *block;
  lazyfree_status status;
  CHECK(*lazyfree_last_error() == '\0');
  while ((status = it->handler.device_alloc(it->handler.ctx, &block, 4096, it->stream)) == 0)
    OK(it->handler.device_free(it->handler.ctx, block, 4096, it->stream));
  FAILS(status, LAZYFREE_CLOSED, "closed");
  return NULL;
}

static void callbacks_may_race_with_close(void) {
  lazyfree_pool *pool = simulated_pool(0);
  struct worker workers[4];
  FAILS(lazyfree_pool_close(NULL), LAZYFREE_INVALID_ARGUMENT, "NULL");
  for (int i = 0; i < 4; ++i) {
    workers[i].stream = simulated_stream(i);
    OK(lazyfree_pool_get_handler(pool, &workers[i].handler));
    OK(pthread_create(&workers[i].thread, NULL, allocate_until_closed, &workers[i]));
  }
  while (stats_of(pool).frees < 20000) sched_yield();
  OK(lazyfree_pool_close(pool));
  for (int i = 0; i < 4; ++i) OK(pthread_join(workers[i].thread, NULL));
  CHECK(strstr(lazyfree_last_error(), "NULL")); /* the workers' failures were their own */
}

int main(void) {
  RUN(freed_memory_is_reused_and_trimmed);
  RUN(a_registered_stream_is_named_by_its_handle);
  RUN(nothing_is_allocated_for_zero_bytes);
  RUN(options_take_effect);
  RUN(shares_headroom_and_the_cap_on_idle_bytes_take_effect);
  RUN(exiting_flushes_a_trace_and_a_forked_child_adds_nothing);
  RUN(idle_pages_go_back_and_the_timer_hinders_neither_a_fork_nor_an_exit);
  RUN(flags_the_kind_of_memory_and_the_trace_take_effect);
  RUN(a_failure_is_dumped_and_so_is_the_pool_on_demand);
  RUN(tags_name_the_holders);
  RUN(a_block_in_use_on_another_stream_is_not_reused_at_once);
  RUN(a_scope_holds_its_blocks_until_it_is_released);
  RUN(the_handler_shares_the_limit_and_counters);
  RUN(a_closed_pool_refuses_all_but_frees);
  RUN(a_kernel_heap_is_one_guarded_block);
  RUN(callbacks_may_race_with_close);
  return 0;
}
