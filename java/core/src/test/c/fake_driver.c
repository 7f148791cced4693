/* A stand-in for libcuda.so with two GPUs that lack virtual memory management. It hands out addresses
 * with nothing behind them, keeps a context stack for each thread, and prints what it is asked. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { INVALID_CONTEXT = 201, FIRST_CONTEXT = 100, ILLEGAL_ADDRESS = 700, NEWER_THAN_ANY_BINDING = 9876 };

static _Thread_local uint64_t stack[8];
static _Thread_local int depth;
static uint64_t next_address = 1ull << 40;
static int exiting, faulted;

static void note_exit(void) { exiting = 1; }

/* Every call passes through here, and one that comes from a destructor spoils the exit code. */
static int current_device(void) {
    if (exiting) _Exit(99);
    return depth > 0 ? (int)(stack[depth - 1] - FIRST_CONTEXT) : -1;
}

static int say(const char *what, int device) {
    printf("driver: %s on device %d\n", what, device);
    fflush(stdout);
    return device < 0 ? INVALID_CONTEXT : 0;
}

int cuInit(unsigned flags) { return flags ? 1 : atexit(note_exit); }
int cuDriverGetVersion(int *version) { *version = 12000; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int length, int device) { snprintf(name, length, "Fake %d", device); return 0; }
int cuDeviceGetUuid_v2(uint8_t *uuid, int device) { for (int i = 0; i < 16; i++) uuid[i] = 16 * i + device; return 0; }
int cuDeviceTotalMem_v2(uint64_t *bytes, int device) { *bytes = (1ull + device) << 32; return 0; }
int cuDeviceGetAttribute(int *value) { *value = 0; return 0; }

int cuDevicePrimaryCtxRetain(uint64_t *context, int device) {
    *context = FIRST_CONTEXT + device;
    return say("context", device);
}

int cuCtxGetCurrent(uint64_t *context) { *context = current_device() < 0 ? 0 : stack[depth - 1]; return 0; }
int cuCtxPushCurrent_v2(uint64_t context) { stack[depth++] = context; return 0; }
int cuCtxPopCurrent_v2(uint64_t *context) { *context = stack[--depth]; return 0; }
int cuCtxSynchronize(void) { return say("synchronize", current_device()); }

int cuMemGetInfo_v2(uint64_t *free, uint64_t *total) {
    if (faulted) return ILLEGAL_ADDRESS;
    *free = *total = (1ull + current_device()) << 32;
    return depth == 1 ? 0 : INVALID_CONTEXT; /* Any deeper, and an earlier push was never popped. */
}

int cuMemAlloc_v2(uint64_t *address, uint64_t bytes) {
    if (bytes == 1ull << 30) return NEWER_THAN_ANY_BINDING;
    if (bytes == 2ull << 30) return faulted = ILLEGAL_ADDRESS;
    *address = __atomic_fetch_add(&next_address, bytes, __ATOMIC_RELAXED);
    return say("allocate", current_device());
}

int cuMemFree_v2(void) { return say("free", current_device()); }
