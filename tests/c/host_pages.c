/* What the pool asks of the driver for sleep and overflow, against the stand-in driver. */
#include "ask.h"

static void host_pages_lie_on(unsigned nodes, int device) {
  lazyfree_pool_options options = {.device = device, .limit_bytes = 8 * MIB, .overflow_bytes = 8 * MIB};
  lazyfree_pool *pool;
  void *first, *second;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  OK(lazyfree_allocate(pool, &first, 8 * MIB, NULL));
  OK(lazyfree_allocate(pool, &second, 8 * MIB, NULL));
  CHECK(ask("nodes_of", first) == 0 && ask("nodes_of", second) == nodes && ask("users_of", second) == 1u << device);
  OK(lazyfree_pool_sleep(pool));
  CHECK(ask("nodes_of", first) == nodes && ask("users_of", first) == 1u << device);
  OK(lazyfree_pool_wake(pool));
  CHECK(ask("nodes_of", first) == 0 && ask("users_of", first) == 1u << device && ask("nodes_of", second) == nodes);
  OK(lazyfree_pool_close(pool));
}

static void host_pages_lie_near_the_gpu(void) { host_pages_lie_on(1 << 1, 1); }

static void a_gpu_that_knows_no_node_takes_the_first(void) { host_pages_lie_on(1 << 0, 0); }

static void a_gpu_that_cannot_map_them_says_so(void) {
  lazyfree_pool_options options = {.device = 3, .overflow_bytes = 8 * MIB};
  lazyfree_pool *pool;
  FAILS(lazyfree_pool_create(&pool, &options, sizeof options), LAZYFREE_UNSUPPORTED, "host");
  options.overflow_bytes = 0;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  FAILS(lazyfree_pool_sleep(pool), LAZYFREE_UNSUPPORTED, "host");
  OK(lazyfree_pool_close(pool));
}

int main(void) {
  RUN(host_pages_lie_near_the_gpu);
  RUN(a_gpu_that_knows_no_node_takes_the_first);
  RUN(a_gpu_that_cannot_map_them_says_so);
  return 0;
}
