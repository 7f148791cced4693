// The native methods of OnnxScenarios: I/O binding through ONNX Runtime's C API, for a model from x to y.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

// Indices into OrtApi.
enum Entry {
  GetErrorMessage = 2, CreateTensorAsOrtValue = 48, GetTensorMutableData = 51, CreateMemoryInfo = 68,
  ReleaseValue = 96, CreateAllocator = 131, ReleaseAllocator = 132, RunWithBinding = 133, CreateIoBinding = 134,
  ReleaseIoBinding = 135, BindInput = 136, BindOutput = 137
};

constexpr int64_t SHAPE[] = {256, 1024};
constexpr size_t CELLS = SHAPE[0] * SHAPE[1], BYTES = CELLS * sizeof(float);
constexpr int FLOAT = 1;

struct Binding {
  void **api, *session, *allocator, *binding, *tensors[2], *data[2];

  template <typename... Arguments>
  void *call(Entry entry, Arguments... arguments) {
    return reinterpret_cast<void *(*)(Arguments...)>(api[entry])(arguments...);
  }

  template <typename... Arguments>
  void check(Entry entry, Arguments... arguments) {
    if (void *status = call(entry, arguments...)) {
      fprintf(stderr, "%s\n", static_cast<char *>(call(GetErrorMessage, status)));
      _Exit(1);
    }
  }
};

#define METHOD(type, name, ...) \
  extern "C" type Java_io_lazyfree_programs_OnnxScenarios_##name(void *, void *, __VA_ARGS__)

METHOD(Binding *, bind, void **api, void *session) {
  auto *it = new Binding{api, session};
  void *memory;
  it->check(CreateMemoryInfo, "Cuda", 0, 0, 0, &memory);
  it->check(CreateAllocator, session, memory, &it->allocator);
  it->check(CreateIoBinding, session, &it->binding);
  for (int side = 0; side < 2; side++) {
    it->check(CreateTensorAsOrtValue, it->allocator, SHAPE, size_t{2}, FLOAT, &it->tensors[side]);
    it->check(GetTensorMutableData, it->tensors[side], &it->data[side]);
    it->check(side ? BindOutput : BindInput, it->binding, side ? "y" : "x", it->tensors[side]);
  }
  return it;
}

METHOD(uint64_t, run, Binding *it, int32_t seed) {
  std::vector<float> cells(CELLS);
  for (size_t cell = 0; cell < CELLS; cell++) cells[cell] = (cell * (seed + 3) % 101) / 101.0f;
  cudaMemcpy(it->data[0], cells.data(), BYTES, cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  it->check(RunWithBinding, it->session, nullptr, it->binding);
  std::vector<uint32_t> bits(CELLS);
  cudaMemcpy(bits.data(), it->data[1], BYTES, cudaMemcpyDeviceToHost);
  uint64_t hash = 0;
  for (uint32_t word : bits) hash = 31 * hash + word;
  return hash;
}

METHOD(void, release, Binding *it) {
  it->call(ReleaseIoBinding, it->binding);
  for (void *tensor : it->tensors) it->call(ReleaseValue, tensor);
  it->call(ReleaseAllocator, it->allocator);
  delete it;
}
