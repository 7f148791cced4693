/* Memory that other GPUs, network cards and processes use, against the stand-in driver. */
#include "ask.h"

static lazyfree_pool *pool_on(int device, uint32_t flags) {
  lazyfree_pool_options options = {.device = device, .flags = flags, .limit_bytes = 32 * MIB};
  lazyfree_pool *pool;
  options.initial_bytes = flags & LAZYFREE_FLAG_PLAIN_SEGMENTS ? 0 : 4 * MIB;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  return pool;
}

static char *take(lazyfree_pool *pool, size_t bytes) {
  void *block;
  OK(lazyfree_allocate(pool, &block, bytes, NULL));
  return block;
}

/* Checks initial, new and moved pages. With peer access, the last are exchanged for new ones instead. */
static void every_page_answers(int device, uint32_t flags, const char *question, unsigned answer) {
  lazyfree_pool *pool = pool_on(device, flags);
  char *blocks[8];
  for (int i = 0; i < 8; i++) {
    blocks[i] = take(pool, 4 * MIB);
    CHECK(ask(question, blocks[i]) == answer && ask(question, blocks[i] + 4 * MIB - 1) == answer);
  }
  for (int i = 0; i < 8; i += 2) OK(lazyfree_free(pool, blocks[i], NULL));
  const char *moved = take(pool, 16 * MIB);
  CHECK((stats_of(pool).remaps == 0) == (flags == LAZYFREE_FLAG_PEER_ACCESS));
  for (size_t offset = 0; offset < 16 * MIB; offset += MIB) CHECK(ask(question, moved + offset) == answer);
  OK(lazyfree_pool_close(pool));
}

static void pages_are_their_own_gpus_alone_by_default(void) {
  every_page_answers(1, 0, "users_of", 1 << 1);
}

static void peer_access_goes_to_the_gpus_that_can_reach_the_pool(void) {
  every_page_answers(1, LAZYFREE_FLAG_PEER_ACCESS, "users_of", 1 << 0 | 1 << 1 | 1 << 3);
  every_page_answers(2, LAZYFREE_FLAG_PEER_ACCESS, "users_of", 1 << 1 | 1 << 2);
  every_page_answers(0, LAZYFREE_FLAG_PEER_ACCESS, "users_of", 1 << 0);
}

static void pages_for_peers_allow_rdma_where_the_gpu_does(void) {
  every_page_answers(1, LAZYFREE_FLAG_PEER_ACCESS, "allows_rdma", 1);
  every_page_answers(2, LAZYFREE_FLAG_PEER_ACCESS, "allows_rdma", 0);
  every_page_answers(1, 0, "allows_rdma", 0);
}

/* IPC and NCCL deal in whole allocations, and the driver's neighbouring ones must not be taken for one. */
static void a_block_lies_in_one_plain_allocation(void) {
  lazyfree_pool *pool = pool_on(1, LAZYFREE_FLAG_PLAIN_SEGMENTS);
  char *blocks[4] = {0};
  srand(1);
  for (int step = 0; step < 2000; step++) {
    const size_t bytes = 1 + rand() % (rand() % 4 ? 4 * MIB : MIB);
    char **block = &blocks[rand() % 4];
    OK(lazyfree_free(pool, *block, NULL));
    *block = take(pool, bytes);
    CHECK(ask("users_of", *block) == 0 && ask("bytes_to_the_end_of_the_allocation", *block) >= bytes);
  }
  CHECK(stats_of(pool).reuses > 1900 && stats_of(pool).remaps == 0);
  OK(lazyfree_pool_close(pool));
}

int main(void) {
  RUN(pages_are_their_own_gpus_alone_by_default);
  RUN(peer_access_goes_to_the_gpus_that_can_reach_the_pool);
  RUN(pages_for_peers_allow_rdma_where_the_gpu_does);
  RUN(a_block_lies_in_one_plain_allocation);
  return 0;
}
