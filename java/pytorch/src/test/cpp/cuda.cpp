// Stands in for libtorch_cuda.so and libc10_cuda.so, and holds the native methods of StandIn.java.
// With NEWER, the virtual table has another order and emptyCache a parameter, as in 2.11.
#include <jni.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "stand_in.h"

using GraphPool = std::pair<unsigned long long, unsigned long long>;
using Deleter = void (*)(void *);

namespace c10 {

enum class DeviceType : int8_t { CUDA = 1 };

struct Device {
  DeviceType type;
  int8_t index;
};

struct DataPtr {
  void *data;
  std::unique_ptr<void, Deleter> context;
  Device device;
};

struct Allocator {
  virtual ~Allocator() = default;
  virtual DataPtr allocate(size_t) = 0;
  virtual Deleter raw_deleter() const = 0;
};

static Allocator *for_any_device;
void SetAllocator(DeviceType, Allocator *allocator, uint8_t) { for_any_device = allocator; }

namespace cuda {

// An odd id is one of libtorch's own streams, and an even one the handle of a stream that it was lent.
struct CUDAStream {
  Device device;
  int64_t id;
  CUstream_st *stream() const;
};

CUstream_st *CUDAStream::stream() const { return reinterpret_cast<CUstream_st *>(id % 2 ? id << 12 : id); }

// libtorch frees a thread's current streams as it ends, and then reads garbage. Here that is stream 999.
static thread_local struct Current : CUDAStream {
  Current() : CUDAStream{{DeviceType::CUDA, 0}, 0} {}
  ~Current() { *static_cast<volatile int64_t *>(&id) = 999; }
  using CUDAStream::operator=;
} current;

int GetDevice(int8_t *device) {
  *device = current.device.index;
  return *device == -1 ? 100 : 0;
}

CUDAStream getCurrentCUDAStream(int8_t device) {
  if (device < 0) throw Error({"", "the stand-in", 0}, "no such device");
  return current;
}

}  // namespace cuda
}  // namespace c10

namespace torch::cuda::CUDAPluggableAllocator {

struct CUDAPluggableAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t) override;
  Deleter raw_deleter() const override;
#ifdef NEWER
  virtual bool initialized();
  virtual void emptyCache(GraphPool = {});
#endif
  virtual void *raw_alloc(size_t);
  virtual void *raw_alloc_with_stream(size_t, CUstream_st *);
  virtual void raw_delete(void *);
#ifndef NEWER
  virtual bool initialized();
  virtual void emptyCache();
#endif
  virtual void cacheInfo(int8_t, size_t *);
  virtual void recordStream(const c10::DataPtr &, c10::cuda::CUDAStream);
  virtual void beginAllocateToPool(int8_t, GraphPool, std::function<bool(CUstream_st *)>);
  virtual void endAllocateToPool(int8_t, GraphPool);
  virtual void releasePool(int8_t, GraphPool);
  virtual int memcpyAsync(void *, int, const void *, int, size_t, CUstream_st *, bool);
  virtual const char *name();
  bool used = false;
};

using Pluggable = CUDAPluggableAllocator;

[[noreturn]] static void original() { throw c10::Error({"", "the stand-in", 0}, "libtorch's own allocator"); }

c10::DataPtr Pluggable::allocate(size_t) {
  used = true;
  original();
}
Deleter Pluggable::raw_deleter() const { original(); }
bool Pluggable::initialized() { return used; }
#ifdef NEWER
void Pluggable::emptyCache(GraphPool) { original(); }
#else
void Pluggable::emptyCache() { original(); }
#endif
void *Pluggable::raw_alloc(size_t) { original(); }
void *Pluggable::raw_alloc_with_stream(size_t, CUstream_st *) { original(); }
void Pluggable::raw_delete(void *) { original(); }
void Pluggable::cacheInfo(int8_t, size_t *) { original(); }
void Pluggable::recordStream(const c10::DataPtr &, c10::cuda::CUDAStream) { original(); }
void Pluggable::beginAllocateToPool(int8_t, GraphPool, std::function<bool(CUstream_st *)>) { original(); }
void Pluggable::endAllocateToPool(int8_t, GraphPool) { original(); }
void Pluggable::releasePool(int8_t, GraphPool) { original(); }
int Pluggable::memcpyAsync(void *, int, const void *, int, size_t, CUstream_st *, bool) { original(); }
const char *Pluggable::name() { return "pluggable"; }

std::shared_ptr<Pluggable> createCustomAllocator(std::function<void *(size_t, int, CUstream_st *)> allocate,
                                                 std::function<void(void *, size_t, int, CUstream_st *)> free) {
  auto made = std::make_shared<Pluggable>();
  made->used = !allocate && !free;
  return made;
}

}  // namespace torch::cuda::CUDAPluggableAllocator

using torch::cuda::CUDAPluggableAllocator::Pluggable;

namespace c10::cuda::CUDACachingAllocator {
std::atomic<Pluggable *> allocator{new Pluggable};
}

using c10::cuda::current;

static Pluggable &allocator() { return *c10::cuda::CUDACachingAllocator::allocator; }
static c10::DataPtr *tensor(jlong handle) { return reinterpret_cast<c10::DataPtr *>(handle); }
static c10::cuda::CUDAStream stream(jlong id) { return {current.device, id}; }
static GraphPool graph_pool(jlong id) { return {id, ~id}; }

// Like a framework's JNI layer, but the class of the Java exception tells which C++ one was caught.
template <typename Work>
static auto guarded(JNIEnv *env, Work work) {
  try {
    return work();
  } catch (const c10::OutOfMemoryError &error) {
    env->ThrowNew(env->FindClass("io/lazyfree/pytorch/StandIn$OutOfMemory"), error.what());
  } catch (const c10::Error &error) {
    env->ThrowNew(env->FindClass("java/lang/RuntimeException"), error.what());
  }
  return decltype(work())();
}

#define METHOD(result, name, ...)                                                                  \
  extern "C" result Java_io_lazyfree_pytorch_StandIn_##name([[maybe_unused]] JNIEnv *env, jclass, \
                                                            ##__VA_ARGS__)

METHOD(void, select, jint device, jlong id) { current = c10::cuda::CUDAStream{{c10::DeviceType::CUDA, int8_t(device)}, id}; }
METHOD(jlong, allocate, jlong bytes) {
  return guarded(env, [&] { return jlong(new c10::DataPtr(allocator().allocate(bytes))); });
}
METHOD(jlong, lend, jlong address) {
  return jlong(new c10::DataPtr{(void *)address, {nullptr, nullptr}, current.device});
}
METHOD(jlong, address, jlong handle) { return jlong(tensor(handle)->data); }
METHOD(jint, device, jlong handle) { return tensor(handle)->device.index; }
METHOD(void, free, jlong handle) { delete tensor(handle); }
METHOD(void, freeAtExit, jlong handle) { static std::unique_ptr<c10::DataPtr> kept(tensor(handle)); }
METHOD(void, keepUntilThreadEnds, jlong bytes) {
  std::thread([bytes] {
    thread_local std::unique_ptr<c10::DataPtr> kept;
    kept.reset(new c10::DataPtr(allocator().allocate(bytes)));
  }).join();
}
METHOD(jlong, rawAllocate, jlong bytes) {
  return guarded(env, [&] { return jlong(allocator().raw_alloc(bytes)); });
}
METHOD(jlong, rawAllocateOn, jlong bytes, jlong id) {
  return guarded(env, [&] { return jlong(allocator().raw_alloc_with_stream(bytes, stream(id).stream())); });
}
METHOD(void, rawDelete, jlong address) { guarded(env, [&] { allocator().raw_delete((void *)address); }); }
METHOD(void, callRawDeleter, jlong address) { allocator().raw_deleter()((void *)address); }
METHOD(void, recordStream, jlong handle, jlong id) {
  guarded(env, [&] { allocator().recordStream(*tensor(handle), stream(id)); });
}
METHOD(void, emptyCache) { guarded(env, [] { allocator().emptyCache(); }); }
METHOD(jlong, largestBlock) {
  size_t bytes = 0;
  guarded(env, [&] { allocator().cacheInfo(current.device.index, &bytes); });
  return bytes;
}
METHOD(jint, copy, jint to, jint from, jboolean peer_access) {
  return allocator().memcpyAsync((void *)10, to, (void *)20, from, 30, (CUstream_st *)40, peer_access);
}
METHOD(jstring, name) { return env->NewStringUTF(allocator().name()); }
METHOD(jboolean, servesAnyDeviceCode) { return c10::for_any_device == &allocator(); }
METHOD(jint, liveErrors) { return c10::Error::alive; }
METHOD(void, announceBegin, jlong pool) {
  guarded(env, [&] { allocator().beginAllocateToPool(current.device.index, graph_pool(pool), nullptr); });
}
METHOD(void, announceEnd, jlong pool) {
  guarded(env, [&] { allocator().endAllocateToPool(current.device.index, graph_pool(pool)); });
}
METHOD(void, destroyGraph, jlong pool) {
  destroy_graph();
  guarded(env, [&] { allocator().releasePool(current.device.index, graph_pool(pool)); });
}
METHOD(void, joinCapture, jlong id, jlong capture) { join_capture(stream(id).stream(), capture); }
METHOD(jint, idQueries, jlong id) { return id_queries(stream(id).stream()); }
METHOD(void, leaveCapture, jlong capture) { leave_capture(capture); }

// The runtime's copies. Each returns a code that tells which it is, if it got the arguments that StandIn.copy passes.
extern "C" int cudaMemcpyAsync(size_t to, size_t from, size_t bytes, int kind, size_t stream) {
  return to == 10 && from == 20 && bytes == 30 && kind == 3 && stream == 40 ? 1000 : -1;
}

extern "C" int cudaMemcpyPeerAsync(size_t to, int to_gpu, size_t from, int from_gpu, size_t bytes, size_t stream) {
  return to == 10 && from == 20 && bytes == 30 && stream == 40 ? 2000 + 10 * to_gpu + from_gpu : -1;
}
