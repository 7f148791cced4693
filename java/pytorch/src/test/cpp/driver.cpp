// Stands in for libcuda.so.1, which knows only which streams are being captured, and for the runtime's copies.
#include <map>
#include <mutex>

#include "stand_in.h"

static std::mutex lock;
static auto &captures = *new std::map<CUstream_st *, uint64_t>;

void set_capture(CUstream_st *stream, uint64_t id) {
  std::lock_guard held(lock);
  captures[stream] = id;
}

void end_capture(uint64_t id) {
  std::lock_guard held(lock);
  for (auto &[stream, its_id] : captures) {
    if (its_id == id) its_id = 0;
  }
}

extern "C" int cuStreamGetCaptureInfo_v2(CUstream_st *stream, int *status, uint64_t *id, void *, void *, void *) {
  std::lock_guard held(lock);
  *id = captures[stream];
  *status = *id != 0;
  return 0;
}

// Each returns a code that tells which it is, if it got the arguments that StandIn.copy passes.
extern "C" int cudaMemcpyAsync(size_t to, size_t from, size_t bytes, int kind, size_t stream) {
  return to == 10 && from == 20 && bytes == 30 && kind == 3 && stream == 40 ? 1000 : -1;
}

extern "C" int cudaMemcpyPeerAsync(size_t to, int to_gpu, size_t from, int from_gpu, size_t bytes, size_t stream) {
  return to == 10 && from == 20 && bytes == 30 && stream == 40 ? 2000 + 10 * to_gpu + from_gpu : -1;
}
