/* Pages, plain allocations and stream-ordered ones. It remembers who may use each address.
 * Allocations lie end to end. */
enum { READ_WRITE = 3, DEFAULT_POOL = 500, ON_DEVICE = 1, ON_HOST_NODE = 3 };

/* The host's two nodes count as devices after the GPUs. */
enum { FIRST_NODE = MOST_GPUS, NODES = 2 };

struct location { int type, device; };
struct properties { int type, handle_types; struct location location; void *metadata; uint8_t compression, rdma; };
struct access { struct location location; int flags; };
struct page { uint64_t size; int device, rdma; };
struct range { uint64_t start, size; unsigned users; int device, rdma, is_allocation; };

static struct range ranges[MOST];
static uint64_t next_address = 1ull << 40, used_bytes[FIRST_NODE + NODES];
static struct { uint64_t start, size, queued; struct stream *stream; } latest_clearing;
static int has_faulted;

/* What other processes hold of each GPU. A test may raise it. */
uint64_t bytes_of_others;

/* Unless it is null, it is called within each unmapping. */
void (*within_unmap)(void);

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

static uint64_t free_bytes(int device) {
  const uint64_t taken = bytes_of_others + used_bytes[device];
  return taken < total_bytes(device) ? total_bytes(device) - taken : 0;
}

static int allocate(uint64_t *address, uint64_t size) {
  LOCKED;
  const int device = current_device();
  if (device < 0) return INVALID_CONTEXT;
  if (address == NULL || size == 0) return INVALID_VALUE;
  if (size > free_bytes(device)) return OUT_OF_MEMORY;
  *address = next_address, next_address += (size + 511) / 512 * 512, used_bytes[device] += size;
  return add((struct range){*address, size, 0, device, 0, 1});
}

static int release(uint64_t address) {
  LOCKED;
  struct range *it = around(address);
  if (it == NULL || !it->is_allocation || it->start != address) return INVALID_VALUE;
  return used_bytes[it->device] -= it->size, it->size = 0, 0;
}

/* A bit for each GPU that may use the address. */
unsigned users_of(uint64_t address) { return around(address) ? around(address)->users : 0; }
/* A bit for the host's node that it lies on. */
unsigned nodes_of(uint64_t address) { return 1u << around(address)->device >> FIRST_NODE; }
unsigned allows_rdma(uint64_t address) { return around(address)->rdma; }
unsigned is_the_drivers_own(uint64_t address) { return around(address) && around(address)->is_allocation; }
unsigned bytes_to_the_end_of_the_allocation(uint64_t address) {
  return around(address)->start + around(address)->size - address;
}

/* Whether the latest fill with zeros has covered the range, and has finished. */
unsigned is_cleared(uint64_t address, uint64_t size) {
  return latest_clearing.start <= address && address + size <= latest_clearing.start + latest_clearing.size &&
         latest_clearing.stream->finished >= latest_clearing.queued;
}

int cuMemGetInfo_v2(uint64_t *free, uint64_t *total) {
  if (has_faulted) return ILLEGAL_ADDRESS;
  /* Any deeper, and an earlier push was never popped. */
  if (depth == 0 || (depth > 1 && machine_is("plain"))) return INVALID_CONTEXT;
  return *free = free_bytes(current_device()), *total = total_bytes(current_device()), 0;
}

int cuMemGetAllocationGranularity(uint64_t *bytes, const void *properties, int option) { return *bytes = 2 << 20, 0; }
int cuMemAddressFree(uint64_t address, uint64_t size) { return 0; }

int cuMemAddressReserve(uint64_t *address, uint64_t size) {
  static _Atomic uint64_t next_reserved = 1ull << 42;
  return *address = (next_reserved += size) - size, 0;
}

int cuMemCreate(struct page **page, uint64_t size, const struct properties *properties) {
  LOCKED;
  const int is_on_host = properties->location.type == ON_HOST_NODE;
  if (is_on_host ? (unsigned)properties->location.device >= NODES : properties->location.type != ON_DEVICE) {
    return INVALID_VALUE;
  }
  const int device = properties->location.device + (is_on_host ? FIRST_NODE : 0);
  if (properties->rdma && device != 1) return NOT_SUPPORTED;
  if (!is_on_host && size > free_bytes(device)) return OUT_OF_MEMORY;
  *page = malloc(sizeof **page), used_bytes[device] += size;
  return **page = (struct page){size, device, properties->rdma}, 0;
}

int cuMemRelease(struct page *page) { LOCKED; return used_bytes[page->device] -= page->size, free(page), 0; }

int cuMemMap(uint64_t address, uint64_t size, uint64_t offset, const struct page *page) {
  LOCKED;
  return add((struct range){address, size, 0, page->device, page->rdma, 0});
}

int cuMemSetAccess(uint64_t address, uint64_t size, const struct access *access, uint64_t count) {
  LOCKED;
  for (const int owner = around(address)->device; count > 0; count--, access++) {
    const int device = access->location.device;
    const int may_map = owner >= FIRST_NODE || device == owner || reaches(device, owner);
    if (access->flags != READ_WRITE || access->location.type != ON_DEVICE || !may_map) return INVALID_VALUE;
    for (uint64_t at = address; at < address + size; at += around(at)->size) around(at)->users |= 1u << device;
  }
  return 0;
}

int cuMemUnmap(uint64_t address, uint64_t size) {
  if (within_unmap) within_unmap();
  LOCKED;
  return around(address)->size = 0, 0;
}

/* On the plain machine, 1 GiB gives a code that no binding knows, and 2 GiB a fault. */
int cuMemAlloc_v2(uint64_t *address, uint64_t size) {
  if (machine_is("plain") && size == 1ull << 30) return NEWER_THAN_ANY_BINDING;
  if (machine_is("plain") && size == 2ull << 30) return has_faulted = ILLEGAL_ADDRESS;
  const int code = allocate(address, size);
  return code ? code : say("allocate", current_device());
}

int cuMemAllocPitch_v2(uint64_t *address, uint64_t *pitch, uint64_t width, uint64_t height, unsigned element) {
  if (element != 4 && element != 8 && element != 16) return INVALID_VALUE;
  return *pitch = (width + 511) / 512 * 512, allocate(address, *pitch * height);
}

int cuMemFree_v2(uint64_t address) {
  const int code = release(address);
  LOCKED;
  return code ? code : (finish_all_work(), say("free", current_device()));
}

int cuMemHostAlloc(void **address, uint64_t size, unsigned flags) { return *address = malloc(size), 0; }
int cuMemFreeHost(void *address) { LOCKED; return free(address), finish_all_work(), 0; }

int cuMemsetD8Async(uint64_t address, uint8_t value, uint64_t size, uint64_t stream) {
  LOCKED;
  if (!around(address) || !around(address + size - 1)) return INVALID_VALUE;
  latest_clearing.start = address, latest_clearing.size = value == 0 ? size : 0;
  latest_clearing.stream = stream_at(stream), latest_clearing.queued = ++stream_at(stream)->queued;
  return 0;
}

int cuMemcpyAsync(uint64_t to, uint64_t from, uint64_t size, uint64_t stream) {
  LOCKED;
  const unsigned users = users_of(to) & users_of(to + size - 1) & users_of(from) & users_of(from + size - 1);
  return users >> current_device() & 1 ? (stream_at(stream)->queued++, 0) : INVALID_VALUE;
}

int cuDeviceGetDefaultMemPool(uint64_t *pool, int device) { return *pool = DEFAULT_POOL + device, 0; }
int cuDeviceGetMemPool(uint64_t *pool, int device) { return *pool = DEFAULT_POOL + device, 0; }
int cuMemPoolCreate(uint64_t *pool, const void *properties) { return *pool = next_handle++, 0; }
int cuMemPoolDestroy(uint64_t pool) { return 0; }
int cuMemPoolGetAttribute(uint64_t pool, int attribute, uint64_t *value) { return *value = 0, attribute == 0; }
int cuMemPoolSetAttribute(uint64_t pool, int attribute, const uint64_t *value) {
  return attribute == 0 || value == NULL;
}
int cuMemAllocAsync(uint64_t *address, uint64_t size, uint64_t stream) { return allocate(address, size); }
int cuMemAllocAsync_ptsz(uint64_t *address, uint64_t size, uint64_t stream) { return allocate(address, size); }
int cuMemAllocFromPoolAsync(uint64_t *address, uint64_t size, uint64_t pool, uint64_t stream) {
  return allocate(address, size);
}
int cuMemAllocFromPoolAsync_ptsz(uint64_t *address, uint64_t size, uint64_t pool, uint64_t stream) {
  return allocate(address, size);
}
int cuMemFreeAsync(uint64_t address, uint64_t stream) { return release(address); }
int cuMemFreeAsync_ptsz(uint64_t address, uint64_t stream) { return release(address); }

int cuMemGetAddressRange_v2(uint64_t *start, uint64_t *size, uint64_t address) {
  LOCKED;
  return around(address) ? (*start = around(address)->start, *size = around(address)->size, 0) : NOT_FOUND;
}

/* It gives each attribute the same value, so that a test sees which ones were changed. */
int cuPointerGetAttribute(uint64_t *value, int attribute, uint64_t address) {
  LOCKED;
  return around(address) ? (*value = 77, 0) : INVALID_VALUE;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, uint64_t **values, uint64_t address) {
  while (count-- > 0) *values[count] = 77;
  return 0;
}

int cuIpcGetMemHandle(void *handle, uint64_t address) { return is_the_drivers_own(address) ? 0 : INVALID_VALUE; }
