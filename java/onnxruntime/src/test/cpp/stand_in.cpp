// The part of OrtApi that the adapter uses. A run does whatever the test gives it to do.
#include <jni.h>

#include <cstdint>
#include <map>
#include <stdexcept>

extern "C" {
int launch(uint64_t), is_busy(uint64_t), waits_for_the_device(), end_capture(), cuStreamDestroy_v2(uint64_t);
void begin_capture(uint64_t, int), destroy_graph();
}

namespace {

struct Allocator {
  uint32_t version;
  jlong (*alloc)(Allocator *, size_t);
  void (*free)(Allocator *, jlong);
  jlong (*info)(const Allocator *);
  jlong (*reserve)(Allocator *, size_t);
  void *get_stats;
  jlong (*alloc_on_stream)(Allocator *, size_t, jlong stream);
};

// A memory info is a GPU's ordinal plus one, a stream is its handle, and a run's options are its graph id.
constexpr jlong PLACEHOLDER_STREAM = -1;
std::map<jlong, Allocator *> registered;
thread_local JNIEnv *caller;
thread_local jobject body;

jlong perform() {
  JNIEnv *env = caller;
  jobject work = body;
  env->CallVoidMethod(work, env->GetMethodID(env->GetObjectClass(work), "run", "()V"));
  return env->ExceptionCheck();
}

jlong create_memory_info(const char *, int, int ordinal, int, jlong *info) { return *info = ordinal + 1, 0; }
jlong register_allocator(jlong, Allocator *it) { return registered[it->info(it)] = it, 0; }
jlong unregister_allocator(jlong, jlong info) { return registered.erase(info), 0; }
jlong get_shared_allocator(jlong, jlong info, Allocator **it) { return *it = registered[info], 0; }
const char *get_run_config_entry(const char *options, const char *) { return options; }
jlong get_handle(jlong stream) { return stream == PLACEHOLDER_STREAM ? 0 : stream; }

enum { RUN = 9, CREATE_MEMORY_INFO = 68, RELEASE_SESSION = 95, GET_SHARED_ALLOCATOR = 376 };

// It is read-only once it is loaded, as ONNX Runtime's is.
const struct {
  void *before_run[RUN];
  decltype(&perform) run;
  void *before_memory_info[CREATE_MEMORY_INFO - RUN - 1];
  decltype(&create_memory_info) memory_info;
  void *before_release[RELEASE_SESSION - CREATE_MEMORY_INFO - 1];
  decltype(&perform) release_session;
  void *before_register[176 - RELEASE_SESSION - 1];
  decltype(&register_allocator) add;
  decltype(&unregister_allocator) remove;
  void *before_config[373 - 178];
  decltype(&get_run_config_entry) config;
  void *before_shared[GET_SHARED_ALLOCATOR - 374];
  decltype(&get_shared_allocator) shared;
  void *before_handle[384 - GET_SHARED_ALLOCATOR - 1];
  decltype(&get_handle) handle;
} API = {{}, perform, {}, create_memory_info, {}, perform, {}, register_allocator, unregister_allocator,
         {}, get_run_config_entry, {}, get_shared_allocator, {}, get_handle};

template <typename... Arguments>
jlong call(jlong api, int entry, Arguments... arguments) {
  return reinterpret_cast<jlong (*volatile *)(Arguments...)>(api)[entry](arguments...);
}

}  // namespace

#define METHOD(result, name, ...)                                                                               \
  extern "C" result Java_io_lazyfree_onnxruntime_internal_StandIn_##name([[maybe_unused]] JNIEnv *env, jclass, \
                                                                         ##__VA_ARGS__)

METHOD(jlong, api) { return jlong(&API); }

// It works on the real OrtApi too.
METHOD(jlong, allocator, jlong api, jlong environment, jint gpu) {
  jlong info = 0, allocator = 0;
  call(api, CREATE_MEMORY_INFO, "Cuda", 0, gpu, 0, &info);
  call(api, GET_SHARED_ALLOCATOR, environment, info, &allocator);
  return allocator;
}

METHOD(jlong, allocate, Allocator *it, jlong bytes, jlong stream) {
  try {
    return stream ? it->alloc_on_stream(it, bytes, stream) : it->alloc(it, bytes);
  } catch (const std::exception &thrown) {
    return env->ThrowNew(env->FindClass("java/lang/IllegalStateException"), thrown.what());
  }
}

METHOD(void, free, Allocator *it, jlong block) { it->free(it, block); }

METHOD(void, run, jlong session, jboolean second_graph, jobject work) {
  caller = env, body = work;
  call(jlong(&API), RUN, session, second_graph ? "2" : nullptr);
}

METHOD(void, release, jlong session, jobject work) {
  caller = env, body = work;
  call(jlong(&API), RELEASE_SESSION, session);
}

METHOD(void, launch, jlong stream) { launch(stream); }
METHOD(jboolean, isBusy, jlong stream) { return is_busy(stream); }
METHOD(jint, waitsForTheDevice) { return waits_for_the_device(); }
METHOD(void, destroy, jlong stream) { cuStreamDestroy_v2(stream); }
METHOD(void, beginCapture, jlong stream) { begin_capture(stream, 0); }
METHOD(jboolean, endCapture) { return !end_capture(); }
METHOD(void, destroyGraph) { destroy_graph(); }
