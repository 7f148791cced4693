/* The GPUs and their contexts. The variable STAND_IN_GPUS chooses the machine:
 *
 * paged   Four GPUs with virtual memory management, which is the default. GPUs 0 and 3 can reach GPU 1, which can
 *         reach only GPU 2. GPU 1 allows RDMA with pages, and GPU 2 only without them. Host pages lie on node
 *         1 for GPU 1, on no known node for GPUs 0 and 2, and GPU 3 cannot map any.
 * single  One such GPU.
 * pooled  Two GPUs without it. GPU 0 is an integrated one, and only GPU 1 has stream-ordered allocation.
 * plain   Two GPUs without either, of 4 and 8 GiB. Calls that concern a context are printed. */
enum { INTEGRATED = 18, VIRTUAL_MEMORY = 102, RDMA_WITH_PAGES = 110, MEMORY_POOLS = 115, RDMA = 116 };
enum { HOST_NODE = 134, HOST_PAGES = 141 };
enum { FIRST_PRIMARY = 100, FIRST_OTHER = 200, MOST_GPUS = 4 };

static _Thread_local uint64_t contexts[8];
static _Thread_local int depth;
static uint64_t resets[MOST_GPUS];
static int is_active[MOST_GPUS], is_exiting, inits;

static int machine_is(const char *name) {
  const char *chosen = getenv("STAND_IN_GPUS");
  return strcmp(chosen ? chosen : "paged", name) == 0;
}

static uint64_t total_bytes(int device) { return machine_is("plain") ? (1ull + device) << 32 : 1 << 30; }

static int reaches(int device, int owner) {
  return owner == 1 ? device == 0 || device == 3 : owner == 2 && device == 1;
}

static void note_exit(void) { is_exiting = 1; }

/* A call that comes from a destructor spoils the exit code. */
static uint64_t current_context(void) {
  if (is_exiting) _Exit(99);
  return depth > 0 ? contexts[depth - 1] : 0;
}

static int current_device(void) { return current_context() ? (int)(current_context() % 100) : -1; }

static int say(const char *what, int device) {
  if (machine_is("plain")) printf("driver: %s on device %d\n", what, device), fflush(stdout);
  return device < 0 ? INVALID_CONTEXT : 0;
}

int has_been_started(void) { return inits > 0; }
int has_a_context(int device) { return is_active[device]; }

int cuInit(unsigned flags) { return inits++ == 0 && machine_is("plain") ? atexit(note_exit) : flags != 0; }
int cuDriverGetVersion(int *version) { return *version = 12000, 0; }
int cuDeviceGetCount(int *count) { return *count = machine_is("paged") ? MOST_GPUS : machine_is("single") ? 1 : 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Stand-in %d", device), 0; }
int cuDeviceTotalMem_v2(uint64_t *bytes, int device) { return *bytes = total_bytes(device), 0; }
int cuDeviceCanAccessPeer(int *can, int device, int owner) { return *can = reaches(device, owner), 0; }

int cuDeviceGetUuid_v2(uint8_t *uuid, int device) {
  for (int index = 0; index < 16; index++) uuid[index] = 16 * index + device;
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  if (machine_is("plain")) return *value = 0, 0;
  if (machine_is("pooled")) return *value = attribute == (device == 1 ? MEMORY_POOLS : INTEGRATED), 0;
  if (attribute == HOST_NODE) return *value = device == 1 ? 1 : -1, 0;
  if (attribute == HOST_PAGES) return *value = device != 3, 0;
  *value = attribute == VIRTUAL_MEMORY || attribute == MEMORY_POOLS || (attribute == RDMA && device > 0) ||
           (attribute == RDMA_WITH_PAGES && device == 1);
  return 0;
}

int cuDevicePrimaryCtxRetain(uint64_t *context, int device) {
  return *context = FIRST_PRIMARY + device, is_active[device] = 1, say("context", device);
}

int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = is_active[device], 0; }
int cuDevicePrimaryCtxReset_v2(int device) { return resets[device]++, 0; }
int cuCtxCreate_v2(uint64_t *context, unsigned flags, int device) {
  return *context = contexts[depth++] = FIRST_OTHER + device, 0;
}
int cuCtxEnablePeerAccess(uint64_t owner, unsigned flags) { return 0; }
int cuCtxGetId(uint64_t context, uint64_t *id) { return *id = context + 1000 * resets[context % 100], 0; }
int cuCtxGetCurrent(uint64_t *context) { return *context = current_context(), 0; }
int cuCtxGetDevice(int *device) { return *device = current_device(), *device < 0 ? INVALID_CONTEXT : 0; }
int cuCtxPushCurrent_v2(uint64_t context) { return contexts[depth++] = context, 0; }
int cuCtxPopCurrent_v2(uint64_t *context) { return *context = contexts[--depth], 0; }
int cuThreadExchangeStreamCaptureMode(unsigned *mode) { return 0; }
