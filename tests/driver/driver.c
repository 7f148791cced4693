/* A stand-in for libcuda.so.1, with no memory behind its addresses. It is one file to compile, in these parts.
 * Functions whose names lack "cu" are for the tests. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
  INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600,
  ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
  NEWER_THAN_ANY_BINDING = 9876
};

/* The size of each table. */
enum { MOST = 4096 };

static _Atomic uint64_t next_handle = 1000;

static char lock;
static void unlock(int *unused) { __atomic_clear(&lock, __ATOMIC_RELEASE); }

/* Holds the one lock until the function returns. */
#define LOCKED                                                     \
  while (__atomic_test_and_set(&lock, __ATOMIC_ACQUIRE)) continue; \
  __attribute__((cleanup(unlock))) int held = 0

#include "gpus.h"
#include "streams.h"
#include "memory.h"
#include "lookup.h"
