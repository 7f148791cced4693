/* cc example.c -Ibuild/dist/include -Lbuild/dist -llazyfree; any argument picks the simulated device. */
#include <lazyfree.h>
#include <stdio.h>

int main(int argc, char **argv) {
  lazyfree_pool_options options = {.simulated_bytes = argc > 1 ? 1 << 30 : 0};
  lazyfree_pool *pool;
  lazyfree_pool_stats stats;
  void *block;
  if (lazyfree_pool_create(&pool, &options, sizeof options) ||
      lazyfree_allocate(pool, &block, 1 << 20, NULL) || /* NULL is the default stream */
      lazyfree_free(pool, block, NULL) ||               /* no size, and no wait for the GPU */
      lazyfree_allocate(pool, &block, 1 << 20, NULL) || lazyfree_free(pool, block, NULL) ||
      lazyfree_pool_get_stats(pool, &stats, sizeof stats)) {
    fprintf(stderr, "%s: %s\n", argv[0], lazyfree_last_error());
    return 1;
  }
  printf("%d allocations, %d from reused memory\n", (int)stats.allocations, (int)stats.reuses);
  return lazyfree_pool_close(pool);
}
