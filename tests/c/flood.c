/* Catches 500 failures, and ends with its pool open. run.sh reads the log. */
#include <lazyfree.h>

int main(void) {
  lazyfree_pool_options options = {.simulated_bytes = 1 << 20};
  lazyfree_pool *pool;
  void *block;
  if (lazyfree_pool_create(&pool, &options, sizeof options) != LAZYFREE_OK) return 1;
  for (int i = 0; i < 500; i++) {
    if (lazyfree_allocate(pool, &block, 1 << 30, NULL) != LAZYFREE_OUT_OF_MEMORY) return 1;
  }
  return 0;
}
