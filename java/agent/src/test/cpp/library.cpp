// A library that calls the function which it is given, and so is that function's caller.
#include <cstdint>

using Function = int64_t (*)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);

extern "C" int64_t call(Function function, const int64_t *words) {
  volatile int64_t result = function(words[0], words[1], words[2], words[3], words[4], words[5]);
  return result;
}

#ifdef LINKED
extern "C" int cuCtxPushCurrent_v2(uint64_t), cuDevicePrimaryCtxRetain(uint64_t *, int), cuInit(unsigned);
extern "C" int cuMemAlloc_v2(uint64_t *, uint64_t);

// It is linked to the driver, and allocates while it is being loaded.
uint64_t block = [] {
  uint64_t context = 0, address = 0;
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxPushCurrent_v2(context), cuMemAlloc_v2(&address, 4096);
  return address;
}();
#endif
