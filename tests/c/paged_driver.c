/* A libcuda.so with four GPUs that have virtual memory management, and no memory behind it. It
 * remembers who may use each address, for sharing.c to ask. Work is done as soon as it is queued.
 *
 * GPUs 0 and 3 can reach GPU 1, which can reach only GPU 2. GPU 1 allows RDMA with pages, and GPU 2
 * only without them. Plain allocations lie end to end.
 *
 * For captures.c, one stream at a time can be captured, into a graph that keeps one user object.
 * For idle.c, a function can be called within each unmapping. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { INVALID_VALUE = 1, NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900 };
enum { VIRTUAL_MEMORY = 102, RDMA_WITH_PAGES = 110, RDMA = 116, READ_WRITE = 3, MOST = 4096 };

struct location { int type, device; };
struct properties { int type, handle_types; struct location location; void *metadata; uint8_t compression, rdma; };
struct access { struct location location; int flags; };
struct range { uint64_t start, size; unsigned users; int rdma; };

static struct range ranges[MOST];
static uint64_t next_address = 1ull << 40, next_handle = 1;

static int reaches(int device, int owner) {
  return owner == 1 ? device == 0 || device == 3 : owner == 2 && device == 1;
}

static struct range *around(uint64_t address) {
  for (struct range *it = ranges; it < ranges + MOST; it++) {
    if (address - it->start < it->size) return it;
  }
  return NULL;
}

static int add(struct range range) {
  for (struct range *it = ranges; it < ranges + MOST; it++) {
    if (it->size == 0) return *it = range, 0;
  }
  return INVALID_VALUE;
}

/* A bit for each GPU that may use the address. */
unsigned users_of(uint64_t address) { return around(address) ? around(address)->users : 0; }
unsigned allows_rdma(uint64_t address) { return around(address)->rdma; }
unsigned bytes_to_the_end_of_the_allocation(uint64_t address) {
  return around(address)->start + around(address)->size - address;
}

struct user_object { void *data; void (*destroy)(void *); };

static struct { uint64_t stream, id; int invalidated, refuses_objects; struct user_object *object; } capture;
static struct user_object objects[MOST];

void begin_capture(uint64_t stream, int refuses_objects) {
  capture.stream = stream, capture.id = next_handle++, capture.invalidated = 0;
  capture.refuses_objects = refuses_objects, capture.object = NULL;
}

int end_capture(void) { return capture.stream = 0, capture.invalidated; }
void destroy_graph(void) { if (capture.object) capture.object->destroy(capture.object->data); }

static int is_captured(uint64_t stream) { return stream != 0 && stream == capture.stream; }
static int forbidden_if(int condition) { return condition ? (capture.invalidated = 1, CAPTURE_UNSUPPORTED) : 0; }

int cuStreamIsCapturing(uint64_t stream, int *status) { return *status = is_captured(stream), 0; }
int cuStreamGetCaptureInfo_v2(uint64_t stream, int *status, uint64_t *id, uint64_t *graph) {
  return *status = is_captured(stream), *id = *graph = capture.id, 0;
}

int cuUserObjectCreate(struct user_object **object, void *data, void (*destroy)(void *)) {
  *object = &objects[next_handle++ % MOST];
  return **object = (struct user_object){data, destroy}, 0;
}

int cuUserObjectRelease(struct user_object *object) { return object->destroy(object->data), 0; }
int cuGraphRetainUserObject(uint64_t graph, struct user_object *object) {
  if (graph != capture.id || capture.object || capture.refuses_objects) return INVALID_VALUE;
  return capture.object = object, 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 12000, 0; }
int cuDeviceGetCount(int *count) { return *count = 4, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Paged %d", device), 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, device, 16), 0; }
int cuDeviceTotalMem_v2(uint64_t *bytes, int device) { return *bytes = 1 << 30, 0; }
int cuDeviceCanAccessPeer(int *can, int device, int owner) { return *can = reaches(device, owner), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == VIRTUAL_MEMORY || (attribute == RDMA && device > 0) ||
           (attribute == RDMA_WITH_PAGES && device == 1);
  return 0;
}

int cuDevicePrimaryCtxRetain(uint64_t *context, int device) { return *context = 1, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = 1, 0; }
int cuCtxGetCurrent(uint64_t *context) { return *context = 1, 0; }
int cuCtxSynchronize(void) { return forbidden_if(capture.stream != 0); }
int cuStreamGetId(uint64_t stream, uint64_t *id) { return *id = stream, forbidden_if(is_captured(stream)); }
int cuStreamGetCtx(uint64_t stream, uint64_t *context) { return *context = 1, 0; }
int cuStreamQuery(uint64_t stream) { return forbidden_if(is_captured(stream)); }
int cuStreamWaitEvent(uint64_t stream, uint64_t event, unsigned flags) { return forbidden_if(is_captured(stream)); }
int cuEventCreate(uint64_t *event, unsigned flags) { return *event = next_handle++, 0; }
int cuEventRecord(uint64_t event, uint64_t stream) { return forbidden_if(is_captured(stream)); }
int cuEventQuery(uint64_t event) { return 0; }
int cuEventSynchronize(uint64_t event) { return 0; }

int cuMemGetInfo_v2(uint64_t *free, uint64_t *total) { return *free = *total = 1 << 30, 0; }
int cuMemGetAllocationGranularity(uint64_t *bytes, const void *properties, int option) { return *bytes = 2 << 20, 0; }
int cuMemAddressReserve(uint64_t *address, uint64_t size) { return *address = next_address, next_address += size, 0; }
int cuMemAddressFree(uint64_t address, uint64_t size) { return 0; }
int cuMemRelease(uint64_t page) { return 0; }

/* A page's handle holds its GPU, and in its lowest bit whether it allows RDMA. */
int cuMemCreate(uint64_t *page, uint64_t size, const struct properties *properties) {
  if (properties->rdma && properties->location.device != 1) return NOT_SUPPORTED;
  return *page = next_handle++ << 3 | properties->location.device << 1 | properties->rdma, 0;
}

static int mapped_device;

int cuMemMap(uint64_t address, uint64_t size, uint64_t offset, uint64_t page) {
  mapped_device = page >> 1 & 3;
  return add((struct range){address, size, 0, page & 1});
}

int cuMemSetAccess(uint64_t address, uint64_t size, const struct access *access, uint64_t count) {
  for (; count > 0; count--, access++) {
    const int device = access->location.device;
    if (access->flags != READ_WRITE) return INVALID_VALUE;
    if (device != mapped_device && !reaches(device, mapped_device)) return INVALID_VALUE;
    for (uint64_t at = address; at < address + size; at += around(at)->size) around(at)->users |= 1u << device;
  }
  return 0;
}

void (*within_unmap)(void);

int cuMemUnmap(uint64_t address, uint64_t size) {
  if (within_unmap) within_unmap();
  return around(address)->size = 0, 0;
}

int cuMemAlloc_v2(uint64_t *address, uint64_t size) {
  cuMemAddressReserve(address, size);
  return add((struct range){*address, size, 0, 0});
}

int cuMemFree_v2(uint64_t address) { return cuMemUnmap(address, 0); }
