/* The handler that needs no set-up, on the stand-in driver's pooled machine. */
#include <dlfcn.h>

#include "check.h"

static void a_gpu_without_stream_ordered_allocation_is_named(void) {
  lazyfree_handler handler;
  FAILS(lazyfree_get_default_handler(0, &handler), LAZYFREE_UNSUPPORTED,
        "Stand-in 0 has no stream-ordered allocation");
}

static void a_missing_gpu_is_an_error_and_not_the_simulated_device(void) {
  lazyfree_pool_options options = {.device = 2};
  lazyfree_pool *pool;
  lazyfree_handler handler;
  FAILS(lazyfree_get_default_handler(2, &handler), LAZYFREE_DRIVER_ERROR, "there is no GPU 2");
  FAILS(lazyfree_pool_create(&pool, &options, sizeof options), LAZYFREE_DRIVER_ERROR, "there is no GPU 2");
}

static void a_gpu_has_one_default_pool_which_stays_open(void) {
  lazyfree_handler first, second;
  void *block;
  OK(lazyfree_get_default_handler(1, &first));
  FAILS(lazyfree_pool_close(first.ctx), LAZYFREE_INVALID_STATE, "cannot be closed");
  OK(lazyfree_get_default_handler(1, &second));
  OK(second.device_alloc(second.ctx, &block, MIB, NULL));
  CHECK(block != NULL && stats_of(first.ctx).live_bytes == MIB);
}

static void a_reset_ends_the_default_pool_and_the_next_handler_has_a_new_one(void) {
  lazyfree_handler before, after;
  void *block;
  int (*reset)(int);
  *(void **)&reset = dlsym(dlopen("libcuda.so", RTLD_NOW), "cuDevicePrimaryCtxReset_v2");
  OK(lazyfree_get_default_handler(1, &before));
  CHECK(reset(1) == 0);
  FAILS(before.device_alloc(before.ctx, &block, MIB, NULL), LAZYFREE_DRIVER_ERROR, "the GPU was reset");
  OK(lazyfree_get_default_handler(1, &after));
  OK(after.device_alloc(after.ctx, &block, 2 * MIB, NULL));
  CHECK(stats_of(after.ctx).live_bytes == 2 * MIB);
}

static uint64_t largest_block_on(int device) {
  lazyfree_pool_options options = {.device = device, .headroom_bytes = LAZYFREE_ZERO_BYTES};
  lazyfree_pool *pool;
  uint64_t bytes;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  OK(lazyfree_pool_get_largest_block(pool, &bytes));
  OK(lazyfree_pool_close(pool));
  return bytes;
}

static void only_an_integrated_gpu_has_the_hosts_available_memory(void) {
  uint64_t *bytes_of_others = dlsym(dlopen("libcuda.so", RTLD_NOW), "bytes_of_others");
  *bytes_of_others = 1020 * MIB;
  CHECK(largest_block_on(1) == 4 * MIB);
  CHECK(largest_block_on(0) > 64 * MIB && largest_block_on(0) <= 1024 * MIB);
  *bytes_of_others = 0;
}

int main(void) {
  RUN(only_an_integrated_gpu_has_the_hosts_available_memory);
  RUN(a_gpu_without_stream_ordered_allocation_is_named);
  RUN(a_missing_gpu_is_an_error_and_not_the_simulated_device);
  RUN(a_gpu_has_one_default_pool_which_stays_open);
  RUN(a_reset_ends_the_default_pool_and_the_next_handler_has_a_new_one);
  return 0;
}
