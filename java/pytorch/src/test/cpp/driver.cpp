// Stands in for libcuda.so.1. It knows only which streams are being captured.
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

extern "C" int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *free = *total = 1000;
  return 0;
}
