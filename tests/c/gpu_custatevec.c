/* Real cuStateVec takes its workspace through the handlers, for a Fourier transform given as one gate. */
#include <complex.h>
#include <custatevec.h>
#include <math.h>

#include "check.h"

_Static_assert(sizeof(custatevecDeviceMemHandler_t) == sizeof(lazyfree_handler), "the handler's layout");

enum { QUBITS = 18, AMPLITUDES = 1 << QUBITS, MOST_TARGETS = 12 };

/* A handle on a stream of its own, and the smallest transform for which it wants workspace. */
struct simulator {
  custatevecHandle_t handle;
  cudaStream_t stream;
  int targets;
  size_t workspace_bytes;
  double complex *gate, *state, *device_state;
};

static double complex fourier(size_t row, size_t column, size_t side) {
  return cexp(2 * acos(-1) * I * (double)(row * column % side) / side) / sqrt(side);
}

static struct simulator open_simulator(const custatevecDeviceMemHandler_t *handler) {
  struct simulator it = {.targets = 4, .state = malloc(AMPLITUDES * sizeof *it.state)};
  OK(cudaStreamCreateWithFlags(&it.stream, cudaStreamNonBlocking));
  OK(cudaMalloc((void **)&it.device_state, AMPLITUDES * sizeof *it.state));
  OK(custatevecCreate(&it.handle));
  OK(custatevecSetStream(it.handle, it.stream));
  OK(custatevecSetDeviceMemHandler(it.handle, handler));
  while (it.workspace_bytes == 0) {
    CHECK(++it.targets <= MOST_TARGETS);
    const size_t side = (size_t)1 << it.targets;
    CHECK(it.gate = realloc(it.gate, side * side * sizeof *it.gate));
    for (size_t i = 0; i < side * side; ++i) it.gate[i] = fourier(i / side, i % side, side);
    OK(custatevecApplyMatrixGetWorkspaceSize(it.handle, CUDA_C_64F, QUBITS, it.gate, CUDA_C_64F,
                                             CUSTATEVEC_MATRIX_LAYOUT_ROW, 0, it.targets, 0,
                                             CUSTATEVEC_COMPUTE_64F, &it.workspace_bytes));
  }
  return it;
}

static void close_simulator(struct simulator *it) {
  OK(custatevecDestroy(it->handle));
  OK(cudaFree(it->device_state));
  OK(cudaStreamDestroy(it->stream));
  free(it->gate);
  free(it->state);
}

static custatevecStatus_t apply_gate(const struct simulator *it) {
  int32_t targets[MOST_TARGETS];
  for (int i = 0; i < it->targets; ++i) targets[i] = i;
  return custatevecApplyMatrix(it->handle, it->device_state, CUDA_C_64F, QUBITS, it->gate, CUDA_C_64F,
                               CUSTATEVEC_MATRIX_LAYOUT_ROW, 0, targets, it->targets, NULL, NULL, 0,
                               CUSTATEVEC_COMPUTE_64F, NULL, 0);
}

/* Each slice of the state starts as another basis vector, and must end as that column of the gate. */
static double transform_and_compare(const struct simulator *it, size_t seed) {
  const size_t side = (size_t)1 << it->targets, bytes = AMPLITUDES * sizeof *it->state;
  const double weight = sqrt((double)side / AMPLITUDES);
  for (size_t i = 0; i < AMPLITUDES; ++i) it->state[i] = i % side == (i / side * 7 + seed) % side ? weight : 0;
  OK(cudaMemcpyAsync(it->device_state, it->state, bytes, cudaMemcpyHostToDevice, it->stream));
  OK(apply_gate(it));
  OK(cudaMemcpyAsync(it->state, it->device_state, bytes, cudaMemcpyDeviceToHost, it->stream));
  OK(cudaStreamSynchronize(it->stream));
  double worst = 0;
  for (size_t i = 0; i < AMPLITUDES; ++i) {
    const double error = cabs(it->state[i] - weight * fourier(i % side, i / side * 7 + seed, side));
    CHECK(error < 1e-12);
    worst = fmax(worst, error);
  }
  return worst;
}

static void transforms_draw_from(const custatevecDeviceMemHandler_t *handler) {
  struct simulator it = open_simulator(handler);
  double worst = 0;
  for (size_t round = 1; round <= 3; ++round) {
    const uint64_t before = stats_of(handler->ctx).allocations;
    worst = fmax(worst, transform_and_compare(&it, round));
    CHECK(stats_of(handler->ctx).allocations > before);
  }
  close_simulator(&it);
  const lazyfree_pool_stats stats = stats_of(handler->ctx);
  printf("%d targets, workspace %zu B, largest error %.1e; %d allocations, %d reuses, peak %zu B\n",
         it.targets, it.workspace_bytes, worst, (int)stats.allocations, (int)stats.reuses,
         (size_t)stats.peak_live_bytes);
  CHECK(stats.peak_live_bytes >= it.workspace_bytes && stats.reuses > 0);
  CHECK(stats.frees == stats.allocations && stats.live_bytes == 0);
  OK(lazyfree_pool_trim(handler->ctx, NULL));
  CHECK(stats_of(handler->ctx).reserved_bytes == 0);
}

static void custatevec_draws_from_a_pool(void) {
  lazyfree_pool *pool;
  custatevecDeviceMemHandler_t handler;
  OK(lazyfree_pool_create(&pool, NULL, 0));
  OK(lazyfree_pool_get_handler(pool, &handler));
  transforms_draw_from(&handler);
  OK(lazyfree_pool_close(pool));
}

static void custatevec_draws_from_the_default_pool(void) {
  custatevecDeviceMemHandler_t handler;
  OK(lazyfree_get_default_handler(0, &handler));
  transforms_draw_from(&handler);
}

static void custatevec_gets_an_error_from_a_closed_pool(void) {
  lazyfree_pool *pool;
  custatevecDeviceMemHandler_t handler;
  OK(lazyfree_pool_create(&pool, NULL, 0));
  OK(lazyfree_pool_get_handler(pool, &handler));
  struct simulator it = open_simulator(&handler);
  transform_and_compare(&it, 0);
  OK(lazyfree_pool_close(pool));
  CHECK(apply_gate(&it) != CUSTATEVEC_STATUS_SUCCESS && strstr(lazyfree_last_error(), "closed"));
  close_simulator(&it);
}

int main(void) {
  RUN(custatevec_draws_from_a_pool);
  RUN(custatevec_draws_from_the_default_pool);
  RUN(custatevec_gets_an_error_from_a_closed_pool);
  return 0;
}
