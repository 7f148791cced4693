/* On a GPU: memory that leaves its process, and graphs captured through the C API. */
#define _GNU_SOURCE
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

/* What one process tells the other of a block. */
struct letter {
  CUipcMemHandle handle;
  size_t offset, bytes;
  unsigned char value;
};

static int to_reader[2], from_reader[2];
static CUdevice device;

static void start_cuda(void) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDeviceGet(&device, 0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
}

static int holds(CUdeviceptr address, size_t bytes, unsigned char value) {
  unsigned char *copy = malloc(bytes);
  OK(cuMemcpyDtoH(copy, address, bytes));
  const int same = copy[0] == value && memcmp(copy, copy + 1, bytes - 1) == 0;
  free(copy);
  return same;
}

/* The second process. It checks each block, and writes the next value to it. */
static int read_letters(void) {
  struct letter letter;
  current_case = "the second process";
  start_cuda();
  while (read(to_reader[0], &letter, sizeof letter) == sizeof letter) {
    CUdeviceptr segment;
    OK(cuIpcOpenMemHandle(&segment, letter.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CHECK(holds(segment + letter.offset, letter.bytes, letter.value));
    OK(cuMemsetD8(segment + letter.offset, letter.value + 1, letter.bytes));
    OK(cuCtxSynchronize());
    OK(cuIpcCloseMemHandle(segment));
    CHECK(write(from_reader[1], "!", 1) == 1);
  }
  return 0;
}

static lazyfree_pool *pool_with(uint32_t flags, size_t initial_bytes) {
  lazyfree_pool_options options = {.flags = flags, .initial_bytes = initial_bytes};
  lazyfree_pool *pool;
  OK(lazyfree_pool_create(&pool, &options, sizeof options));
  return pool;
}

static CUdeviceptr take(lazyfree_pool *pool, size_t bytes, CUstream stream) {
  void *block;
  OK(lazyfree_allocate(pool, &block, bytes, stream));
  return (CUdeviceptr)block;
}

static void a_second_process_reads_and_writes_blocks_of_plain_segments(void) {
  const size_t sizes[] = {3 * MIB, 5 * MIB + 1, 1000, 4096, 100 * MIB};
  enum { COUNT = sizeof sizes / sizeof *sizes };
  lazyfree_pool *pool = pool_with(LAZYFREE_FLAG_PLAIN_SEGMENTS, 32 * MIB);
  CUdeviceptr blocks[COUNT];
  int inside = 0;
  for (int i = 0; i < COUNT; i++) {
    blocks[i] = take(pool, sizes[i], NULL);
    OK(cuMemsetD8(blocks[i], 10 * (i + 1), sizes[i]));
  }
  OK(cuCtxSynchronize());
  for (int i = 0; i < COUNT; i++) {
    struct letter letter = {.bytes = sizes[i], .value = 10 * (i + 1)};
    CUdeviceptr segment;
    char done;
    OK(cuMemGetAddressRange(&segment, NULL, blocks[i]));
    OK(cuIpcGetMemHandle(&letter.handle, segment));
    letter.offset = blocks[i] - segment;
    inside += letter.offset > 0;
    CHECK(write(to_reader[1], &letter, sizeof letter) == sizeof letter && read(from_reader[0], &done, 1) == 1);
  }
  for (int i = 0; i < COUNT; i++) CHECK(holds(blocks[i], sizes[i], 10 * (i + 1) + 1));
  CHECK(inside >= 2);
  OK(lazyfree_pool_close(pool));
}

static void pages_refuse_ipc_and_allow_rdma_where_the_gpu_does(void) {
  lazyfree_pool *pool = pool_with(LAZYFREE_FLAG_PEER_ACCESS, 0);
  const CUdeviceptr block = take(pool, 8 * MIB, NULL);
  CUipcMemHandle handle;
  int with_pages, at_all, capable = 0;
  OK(cuDeviceGetAttribute(&with_pages, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device));
  OK(cuDeviceGetAttribute(&at_all, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, device));
  OK(cuPointerGetAttribute(&capable, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, block));
  printf("RDMA: the GPU %d, with pages %d, a block %d\n", at_all, with_pages, capable);
  CHECK(capable == (with_pages && at_all));
  CHECK(cuIpcGetMemHandle(&handle, block) != CUDA_SUCCESS);
  OK(lazyfree_pool_close(pool));
}

/* The GPU refuses a trial of the request and the headroom together, and is none the worse for it. */
static void asking_the_driver_leaves_the_headroom_free(void) {
  lazyfree_pool *pool = pool_with(0, 0);
  CUdeviceptr others;
  size_t before, after, total;
  void *block;
  OK(cuMemAlloc(&others, 1024 * MIB));
  OK(cuMemGetInfo(&before, &total));
  FAILS(lazyfree_allocate(pool, &block, before - 128 * MIB, NULL), LAZYFREE_OUT_OF_MEMORY, "out of GPU memory");
  OK(cuMemGetInfo(&after, &total));
  CHECK(after + 64 * MIB > before && take(pool, MIB, NULL) != 0);
  OK(cuMemFree(others));
  OK(lazyfree_pool_close(pool));
}

/* Work on freed memory is still queued when the capture begins, and the graph runs on another stream. */
static void capture(int opens_late) {
  const size_t bytes = 256 * MIB;
  lazyfree_pool *pool = pool_with(0, 0);
  CUstream stream, other;
  CUgraph graph;
  CUgraphExec launchable;
  uint64_t scope;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(lazyfree_stream_register(pool, stream));
  const CUdeviceptr earlier = take(pool, bytes, stream);
  for (int i = 0; i < 500; i++) OK(cuMemsetD8Async(earlier, 1, bytes, stream));
  OK(lazyfree_free_as_allocated(pool, (void *)earlier));

  if (!opens_late) OK(lazyfree_capture_begin(pool, &scope, &stream, 1));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  if (opens_late) OK(lazyfree_capture_begin(pool, &scope, &stream, 1));
  const CUdeviceptr scratch = take(pool, bytes, stream), result = take(pool, bytes, stream);
  CHECK(scratch == earlier);
  OK(cuMemsetD8Async(scratch, 2, bytes, stream));
  OK(cuMemcpyDtoDAsync(result, scratch, bytes, stream));
  OK(lazyfree_free(pool, (void *)scratch, stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(lazyfree_capture_end(pool, scope));
  OK(cuStreamQuery(stream));

  const CUdeviceptr later = take(pool, bytes, other);
  OK(cuMemsetD8Async(later, 3, bytes, other));
  OK(cuGraphInstantiate(&launchable, graph, 0));
  OK(cuGraphLaunch(launchable, other));
  OK(lazyfree_capture_release(pool, scope));
  OK(cuCtxSynchronize());
  CHECK(holds(result, bytes, 2) && holds(later, bytes, 3));
  OK(lazyfree_pool_close(pool));
}

static void a_graph_keeps_its_memory(void) { capture(0); }
static void so_does_one_whose_scope_opens_late(void) { capture(1); }

int main(void) {
  int status;
  OK(pipe(to_reader));
  OK(pipe(from_reader));
  /* Before CUDA starts, which does not survive a fork. */
  const pid_t reader = fork();
  CHECK(reader >= 0);
  OK(close(to_reader[reader == 0 ? 1 : 0]));
  OK(close(from_reader[reader == 0 ? 0 : 1]));
  if (reader == 0) return read_letters();
  start_cuda();
  RUN(a_second_process_reads_and_writes_blocks_of_plain_segments);
  OK(close(to_reader[1]));
  CHECK(waitpid(reader, &status, 0) == reader && status == 0);
  RUN(pages_refuse_ipc_and_allow_rdma_where_the_gpu_does);
  RUN(a_graph_keeps_its_memory);
  RUN(so_does_one_whose_scope_opens_late);
  RUN(asking_the_driver_leaves_the_headroom_free);
  return 0;
}
