/* Graph captures, against the stand-in driver. */
#include <dlfcn.h>

#include "check.h"

static void (*begin_capture)(struct CUstream_st *stream, int refuses_user_objects);
static int (*end_capture)(void);
static void (*destroy_graph)(void);

static lazyfree_pool *new_pool(void) {
  lazyfree_pool *pool;
  OK(lazyfree_pool_create(&pool, NULL, 0));
  return pool;
}

static void *allocate_and_free(lazyfree_pool *pool, struct CUstream_st *stream) {
  void *block;
  OK(lazyfree_allocate(pool, &block, 4 * MIB, stream));
  OK(lazyfree_free(pool, block, stream));
  return block;
}

static uint64_t reserved_after_a_trim(lazyfree_pool *pool) {
  OK(lazyfree_pool_trim(pool, NULL));
  return stats_of(pool).reserved_bytes;
}

static void scratch_is_held(int registered, int warm, int refuses_user_objects) {
  lazyfree_pool *pool = new_pool();
  struct CUstream_st *stream = simulated_stream(1);
  if (registered) OK(lazyfree_stream_register(pool, stream));
  for (int i = 0; i < 3 * warm; i++) allocate_and_free(pool, stream);
  begin_capture(stream, refuses_user_objects);
  const void *first = allocate_and_free(pool, stream), *second = allocate_and_free(pool, stream);
  for (int layer = 0; layer < 30; layer++) CHECK(allocate_and_free(pool, stream) == second);
  OK(end_capture());
  const void *later = allocate_and_free(pool, stream);
  /* A warm allocation on a registered stream does not ask about captures, so its block looks like an older one. */
  const uint64_t held = registered && warm ? 8 * MIB : 4 * MIB;
  CHECK(later != first && later != second && reserved_after_a_trim(pool) == held);
  destroy_graph();
  CHECK(reserved_after_a_trim(pool) == (refuses_user_objects ? held : 0));
  OK(lazyfree_pool_close(pool));
}

static void scratch_stays_out_of_use_until_its_graph_is_gone(void) {
  for (int i = 0; i < 4; i++) scratch_is_held(i & 1, i >> 1, 0);
}

static void a_graph_that_cannot_be_watched_keeps_its_memory(void) { scratch_is_held(1, 1, 1); }

static void the_graphs_of_a_shared_scope_share_their_scratch(void) {
  lazyfree_pool *pool = new_pool();
  struct CUstream_st *stream = simulated_stream(1);
  uint64_t scope = 0;
  OK(lazyfree_stream_register(pool, stream));
  for (int graph = 0; graph < 15; graph++) {
    OK(lazyfree_capture_share(pool, &scope, stream));
    begin_capture(stream, 0);
    allocate_and_free(pool, stream);
    OK(end_capture());
    OK(lazyfree_capture_end(pool, scope));
  }
  CHECK(reserved_after_a_trim(pool) == 4 * MIB);
  OK(lazyfree_capture_release(pool, scope));
  CHECK(reserved_after_a_trim(pool) == 0);
  FAILS(lazyfree_capture_share(pool, &scope, stream), LAZYFREE_INVALID_ARGUMENT, "has been released");
  OK(lazyfree_capture_begin(pool, &scope, &stream, 1));
  FAILS(lazyfree_capture_share(pool, &scope, stream), LAZYFREE_INVALID_ARGUMENT, "not a shared one");
  OK(lazyfree_pool_close(pool));
}

static void a_graph_may_outlive_its_pool(void) {
  lazyfree_pool *pool = new_pool();
  begin_capture(simulated_stream(1), 0);
  allocate_and_free(pool, simulated_stream(1));
  OK(end_capture());
  OK(lazyfree_pool_close(pool));
  destroy_graph();
}

static void another_librarys_capture_survives_a_trim_and_a_close(void) {
  lazyfree_pool *pool = new_pool();
  void *block;
  begin_capture(simulated_stream(2), 0);
  for (int i = 0; i < 2000; i++) allocate_and_free(pool, simulated_stream(1));
  OK(lazyfree_allocate(pool, &block, MIB, simulated_stream(1)));
  OK(lazyfree_free_as_allocated(pool, block));
  CHECK(reserved_after_a_trim(pool) == 0);
  OK(lazyfree_pool_close(pool));
  OK(end_capture());
}

static void it_survives_on_a_full_device_too(void) {
  uint64_t *bytes_of_others = dlsym(dlopen("libcuda.so", RTLD_NOW), "bytes_of_others");
  lazyfree_pool *pool = new_pool();
  void *block;
  OK(lazyfree_allocate(pool, &block, MIB, simulated_stream(1)));
  OK(lazyfree_free_as_allocated(pool, block));
  *bytes_of_others = 1024 * MIB;
  begin_capture(simulated_stream(2), 0);
  CHECK(reserved_after_a_trim(pool) == 0);
  OK(end_capture());
}

int main(void) {
  void *driver = dlopen("libcuda.so", RTLD_NOW);
  CHECK(driver != NULL);
  *(void **)&begin_capture = dlsym(driver, "begin_capture");
  *(void **)&end_capture = dlsym(driver, "end_capture");
  *(void **)&destroy_graph = dlsym(driver, "destroy_graph");
  RUN(scratch_stays_out_of_use_until_its_graph_is_gone);
  RUN(a_graph_that_cannot_be_watched_keeps_its_memory);
  RUN(the_graphs_of_a_shared_scope_share_their_scratch);
  RUN(a_graph_may_outlive_its_pool);
  RUN(another_librarys_capture_survives_a_trim_and_a_close);
  RUN(it_survives_on_a_full_device_too);
  return 0;
}
