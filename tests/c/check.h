/* The test harness. A program prints "ok" or "FAILED" for each case, and run.sh counts them. */
#ifndef CHECK_H
#define CHECK_H

#include <lazyfree.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

static const char *current_case = "set-up";

/* Ends the program at the first failure, since later cases would meet what this one left. */
static inline void check(int holds, const char *what, const char *file, int line) {
  if (!holds) {
    printf("FAILED %s: %s:%d: %s (last error: %s)\n", current_case, file, line, what,
           lazyfree_last_error());
    exit(1);
  }
}

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)

/* lazyfree, CUDA and cuStateVec all report success as 0. */
#define OK(call) CHECK((call) == 0)

#define FAILS(call, status, words) \
  (CHECK((call) == (status)), CHECK(strstr(lazyfree_last_error(), words)))

#define RUN(test) (current_case = #test, test(), printf("ok %s\n", #test), fflush(stdout))

static inline lazyfree_pool *simulated_pool(size_t limit_bytes) {
  lazyfree_pool_options options;
  memset(&options, 0, sizeof options); /* C and C++ have no initialiser in common. */
  options.limit_bytes = limit_bytes;
  options.simulated_bytes = 1024 * MIB;
  lazyfree_pool *pool = NULL;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  return pool;
}

/* On the simulated device any handle names a stream. */
static inline struct CUstream_st *simulated_stream(uintptr_t number) {
  return (struct CUstream_st *)(0x1000 * number);
}

static inline lazyfree_pool_stats stats_of(lazyfree_pool *pool) {
  lazyfree_pool_stats stats;
  OK(lazyfree_pool_get_stats(pool, &stats, sizeof stats));
  return stats;
}

#endif
