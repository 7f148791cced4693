/* Spill handlers on a pool that C made. NativeSpillTest has those of a Java pool. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "blocked.h"
#include "check.h"

enum { LIMIT_MIB = 8, SMALL_BLOCKS = 512 };

static lazyfree_pool *pool;

/* Blocks that a handler gives up, one at each asking. */
struct store {
  void *blocks[SMALL_BLOCKS];
  int count, asked;
  uint64_t first_needed;
};

static struct store full_pool(size_t block_bytes) {
  struct store store = {.count = 0};
  pool = simulated_pool(LIMIT_MIB * MIB);
  while (store.count * block_bytes < LIMIT_MIB * MIB) {
    OK(lazyfree_allocate(pool, &store.blocks[store.count++], block_bytes, NULL));
  }
  return store;
}

static int free_one(void *context, uint64_t bytes_needed) {
  struct store *store = context;
  if (store->asked++ == 0) store->first_needed = bytes_needed;
  if (store->count == 0) return 0;
  OK(lazyfree_free(pool, store->blocks[--store->count], NULL));
  return 1;
}

static int only_claim(void *asked, uint64_t bytes_needed) { return ++*(int *)asked, bytes_needed > 0; }

static lazyfree_status allocate(size_t bytes) {
  void *block;
  return lazyfree_allocate(pool, &block, bytes, NULL);
}

static void a_handler_is_asked_until_there_is_room(void) {
  struct store store = full_pool(2 * MIB);
  OK(lazyfree_spill_handler_add(pool, free_one, &store));
  FAILS(lazyfree_spill_handler_add(pool, free_one, &store), LAZYFREE_INVALID_STATE, "already");
  OK(allocate(4 * MIB));
  CHECK(store.asked == 2 && store.first_needed == 4 * MIB);
  CHECK(stats_of(pool).out_of_memory_errors == 2 && stats_of(pool).failures == 0);
  FAILS(allocate(2 * LIMIT_MIB * MIB), LAZYFREE_OUT_OF_MEMORY, "limit reached");
  CHECK(store.asked == 2); /* No amount would have helped. */
  OK(lazyfree_spill_handler_remove(pool, free_one, &store));
  OK(lazyfree_spill_handler_remove(pool, free_one, &store));
  CHECK(allocate(2 * MIB) == LAZYFREE_OUT_OF_MEMORY && store.asked == 2);
  CHECK(stats_of(pool).failures == 2);
  OK(lazyfree_pool_close(pool));
}

static void kernel_heaps_and_memory_handlers_spill_too(void) {
  struct store store = full_pool(2 * MIB);
  lazyfree_handler handler;
  uint64_t heap;
  void *block;
  OK(lazyfree_spill_handler_add(pool, free_one, &store));
  OK(lazyfree_heap_create(pool, &heap, 2 * MIB));
  OK(lazyfree_pool_get_handler(pool, &handler));
  OK(handler.device_alloc(handler.ctx, &block, 2 * MIB, NULL));
  CHECK(store.asked == 2);
  OK(lazyfree_heap_close(pool, heap));
  OK(lazyfree_pool_close(pool));
}

static void a_handler_that_only_claims_ends_after_16_rounds_and_hides_no_other(void) {
  struct store store = full_pool(2 * MIB);
  int asked = 0;
  OK(lazyfree_spill_handler_add(pool, only_claim, &asked));
  FAILS(allocate(2 * MIB), LAZYFREE_OUT_OF_MEMORY, "native code 8");
  CHECK(asked == 16);
  OK(lazyfree_spill_handler_add(pool, free_one, &store));
  OK(allocate(2 * MIB));
  CHECK(asked == 17 && store.asked == 1);
  OK(lazyfree_pool_close(pool));
}

static void small_frees_count_as_progress_and_keep_later_handlers_waiting(void) {
  struct store store = full_pool(LIMIT_MIB * MIB / SMALL_BLOCKS);
  int asked = 0;
  OK(lazyfree_spill_handler_add(pool, free_one, &store));
  OK(lazyfree_spill_handler_add(pool, only_claim, &asked));
  OK(allocate(6 * MIB));
  CHECK(store.asked >= SMALL_BLOCKS * 3 / 4 && asked == 0);
  OK(lazyfree_pool_close(pool));
}

static int free_and_take_back(void *context, uint64_t bytes_needed) {
  struct store *store = context;
  const int asked = ++store->asked;
  CHECK(allocate(bytes_needed) == LAZYFREE_OUT_OF_MEMORY && store->asked == asked);
  OK(lazyfree_free(pool, store->blocks[0], NULL));
  OK(lazyfree_allocate(pool, &store->blocks[0], 2 * MIB, NULL));
  return 1;
}

static void a_handlers_own_allocations_neither_spill_nor_count_as_progress(void) {
  struct store store = full_pool(2 * MIB);
  OK(lazyfree_spill_handler_add(pool, free_and_take_back, &store));
  CHECK(allocate(2 * MIB) == LAZYFREE_OUT_OF_MEMORY && store.asked == 16);
  OK(lazyfree_pool_close(pool));
}

static int leave_and_close(void *context, uint64_t bytes_needed) {
  OK(lazyfree_spill_handler_remove(pool, leave_and_close, context));
  OK(lazyfree_pool_close(pool));
  return bytes_needed > 0;
}

static void a_handler_may_remove_itself_and_close_the_pool(void) {
  full_pool(2 * MIB);
  OK(lazyfree_spill_handler_add(pool, leave_and_close, NULL));
  FAILS(allocate(2 * MIB), LAZYFREE_CLOSED, "closed");
  FAILS(lazyfree_spill_handler_add(pool, leave_and_close, NULL), LAZYFREE_CLOSED, "closed");
  OK(lazyfree_spill_handler_remove(pool, leave_and_close, NULL));
}

static sem_t entered;
static atomic_int returned;

static int linger(void *context, uint64_t bytes_needed) {
  OK(sem_post(&entered));
  await_blocked_main_thread();
  returned = context == NULL && bytes_needed > 0;
  return 0;
}

static void *fail_to_allocate(void *unused) {
  CHECK(allocate(2 * MIB) == LAZYFREE_OUT_OF_MEMORY);
  return unused;
}

static void removing_waits_for_a_thread_that_is_in_the_handler(void) {
  pthread_t thread;
  full_pool(2 * MIB);
  OK(sem_init(&entered, 0, 0));
  OK(lazyfree_spill_handler_add(pool, linger, NULL));
  OK(pthread_create(&thread, NULL, fail_to_allocate, NULL));
  OK(sem_wait(&entered));
  main_thread_is_calling = 1;
  OK(lazyfree_spill_handler_remove(pool, linger, NULL));
  CHECK(returned);
  OK(pthread_join(thread, NULL));
  OK(lazyfree_pool_close(pool));
}

/* Each thread leaves its blocks on one shelf, so after a few every allocation needs the handler. */
static pthread_mutex_t shelf_lock = PTHREAD_MUTEX_INITIALIZER;
static struct store shelf;

static int free_from_shelf(void *context, uint64_t bytes_needed) {
  OK(pthread_mutex_lock(&shelf_lock));
  const int freed = free_one(context, bytes_needed);
  OK(pthread_mutex_unlock(&shelf_lock));
  return freed;
}

static void *fill_the_shelf(void *unused) {
  for (int round = 0; round < 500; round++) {
    void *block;
    OK(lazyfree_allocate(pool, &block, 2 * MIB, NULL));
    OK(pthread_mutex_lock(&shelf_lock));
    shelf.blocks[shelf.count++] = block;
    OK(pthread_mutex_unlock(&shelf_lock));
  }
  return unused;
}

static void threads_that_spill_at_once_all_get_their_memory(void) {
  pthread_t threads[4];
  pool = simulated_pool(32 * MIB);
  OK(lazyfree_spill_handler_add(pool, free_from_shelf, &shelf));
  for (int i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, fill_the_shelf, NULL));
  for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
  CHECK(stats_of(pool).allocations == 2000 && stats_of(pool).live_bytes == shelf.count * 2 * MIB);
  OK(lazyfree_pool_close(pool));
}

static pthread_key_t key;

/* Puts itself off until the destructors of the library's runtime have run. */
static void spill_at_last(void *round) {
  if ((intptr_t)round < 3) {
    OK(pthread_setspecific(key, (void *)((intptr_t)round + 1)));
  } else {
    OK(allocate(2 * MIB));
  }
}

static void *spill_and_end(void *unused) {
  OK(allocate(2 * MIB));
  OK(pthread_setspecific(key, (void *)1));
  return unused;
}

static void a_thread_may_spill_in_its_last_destructor(void) {
  struct store store = full_pool(2 * MIB);
  pthread_t thread;
  OK(lazyfree_spill_handler_add(pool, free_one, &store));
  OK(pthread_key_create(&key, spill_at_last));
  OK(pthread_create(&thread, NULL, spill_and_end, NULL));
  OK(pthread_join(thread, NULL));
  CHECK(store.asked == 2);
  OK(lazyfree_pool_close(pool));
}

int main(void) {
  RUN(a_handler_is_asked_until_there_is_room);
  RUN(kernel_heaps_and_memory_handlers_spill_too);
  RUN(a_handler_that_only_claims_ends_after_16_rounds_and_hides_no_other);
  RUN(small_frees_count_as_progress_and_keep_later_handlers_waiting);
  RUN(a_handlers_own_allocations_neither_spill_nor_count_as_progress);
  RUN(a_handler_may_remove_itself_and_close_the_pool);
  RUN(removing_waits_for_a_thread_that_is_in_the_handler);
  RUN(threads_that_spill_at_once_all_get_their_memory);
  RUN(a_thread_may_spill_in_its_last_destructor);
  return 0;
}
