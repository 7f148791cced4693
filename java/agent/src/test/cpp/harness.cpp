// The native methods of Library.
#include <dlfcn.h>
#include <jni.h>

#include <cstdint>
#include <cstdlib>
#include <thread>

#define METHOD(result, name, ...) \
  extern "C" result Java_io_lazyfree_agent_Library_##name([[maybe_unused]] JNIEnv *env, jclass, ##__VA_ARGS__)

using Call = jlong (*)(jlong function, const jlong *words);

METHOD(jlong, symbol, jstring library, jstring name) {
  const char *path = env->GetStringUTFChars(library, nullptr), *symbol = env->GetStringUTFChars(name, nullptr);
  void *handle = dlopen(path, RTLD_NOW), *address = handle ? dlsym(handle, symbol) : nullptr;
  env->ReleaseStringUTFChars(library, path);
  env->ReleaseStringUTFChars(name, symbol);
  return jlong(address);
}

METHOD(jlong, invoke, Call call, jlong function, const jlong *words) { return call(function, words); }

METHOD(jlong, invokeOnNativeThread, Call call, jlong enter, const jlong *context, jlong function, const jlong *words) {
  jlong result = 0;
  std::thread([&] { call(enter, context), result = call(function, words); }).join();
  return result;
}

METHOD(void, resetAtExit, int (*function)(int)) {
  static auto reset = function;
  atexit([] { std::thread(reset, 0).join(); });
}

METHOD(jlong, store, jlongArray values) {
  jlong *words = new jlong[16]();
  env->GetLongArrayRegion(values, 0, env->GetArrayLength(values), words);
  return jlong(words);
}

METHOD(jlong, load, const jlong *word) { return *word; }
