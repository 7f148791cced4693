/* A libcuda.so with just enough to describe two GPUs. Only GPU 1 has stream-ordered allocation,
 * and there it hands out addresses with no memory behind them. GPU 0 is an integrated one. */
#include <stdint.h>
#include <stdio.h>

enum { INTEGRATED = 18, MEMORY_POOLS_SUPPORTED = 115 };

static const uint64_t TOTAL_BYTES = 1 << 30;
static uint64_t next_address = 1ull << 40;

static uint64_t context_id = 1;

/* What the driver calls free. A test may lower it. */
uint64_t mock_free_bytes = 1 << 30;

int cuInit(unsigned flags) { return flags != 0; }
int cuDriverGetVersion(int *version) { return *version = 12000, 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Mock %d", device), 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return snprintf(uuid, 16, "%015d", device), 0; }
int cuDeviceTotalMem_v2(uint64_t *bytes, int device) { return *bytes = TOTAL_BYTES, device > 1; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return *value = attribute == (device == 1 ? MEMORY_POOLS_SUPPORTED : INTEGRATED), 0;
}
int cuDevicePrimaryCtxRetain(uint64_t *context, int device) { return *context = 1, device > 1; }
int cuCtxGetCurrent(uint64_t *context) { return *context = 1, 0; }
int cuCtxGetId(uint64_t context, uint64_t *id) { return *id = context_id, context != 1; }
int cuDevicePrimaryCtxReset_v2(int device) { return context_id++, device > 1; }
int cuStreamIsCapturing(uint64_t stream, int *status) { return *status = 0, stream != 0; }
int cuMemGetInfo_v2(uint64_t *free, uint64_t *total) { return *free = mock_free_bytes, *total = TOTAL_BYTES, 0; }
int cuDeviceGetDefaultMemPool(uint64_t *pool, int device) { return *pool = 1, device != 1; }
int cuMemPoolGetAttribute(uint64_t pool, int attribute, uint64_t *value) {
  return *value = 0, pool != 1 || attribute == 0;
}
int cuMemPoolSetAttribute(uint64_t pool, int attribute, const uint64_t *value) {
  return pool != 1 || attribute == 0 || value == NULL;
}
int cuMemAllocFromPoolAsync(uint64_t *address, uint64_t bytes, uint64_t pool, uint64_t stream) {
  *address = next_address;
  next_address += (bytes + 255) / 256 * 256;
  return pool != 1 || stream != 0;
}
