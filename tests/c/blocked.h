/* For tests that one thread waits for another. Define _GNU_SOURCE first. */
#ifndef BLOCKED_H
#define BLOCKED_H

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "check.h"

/* The main thread sets this just before the call in which it should wait. */
static atomic_int main_thread_is_calling;

/* Returns once the main thread is blocked in that call. The time limit in run.sh bounds the wait. */
static void await_blocked_main_thread(void) {
  char path[64], state = 'R';
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)getpid());
  while (!main_thread_is_calling) sched_yield();
  while (state != 'S') {
    sched_yield();
    FILE *file = fopen(path, "r");
    CHECK(file != NULL && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
  }
}

#endif
