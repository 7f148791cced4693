/* The idle timeout's thread at the end of a process, against the stand-in driver. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "blocked.h"
#include "check.h"

static atomic_int unmaps_begun, unmaps_ended;

static void unmap_during_the_exit(void) {
  unmaps_begun++;
  await_blocked_main_thread();
  unmaps_ended++;
}

/* It stands for the driver's own end, which was set up before the pool and so comes after the pool's hook. */
static void end_the_driver(void) {
  const int ok = unmaps_begun == 1 && unmaps_ended == 1;
  printf("%s an_exit_waits_for_the_tick_under_way\n", ok ? "ok" : "FAILED");
  fflush(stdout);
  if (!ok) _exit(1);
}

int main(void) {
  void *driver = dlopen("libcuda.so", RTLD_NOW), *block;
  CHECK(driver != NULL);
  *(void (**)(void))dlsym(driver, "within_unmap") = unmap_during_the_exit;
  OK(atexit(end_the_driver));
  lazyfree_pool *pool;
  const lazyfree_pool_options options = {.idle_timeout_ms = 1};
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  OK(lazyfree_allocate(pool, &block, 2 * MIB, NULL));
  OK(lazyfree_free(pool, block, NULL));
  while (unmaps_begun == 0) sched_yield();
  main_thread_is_calling = 1;
  return 0;
}
