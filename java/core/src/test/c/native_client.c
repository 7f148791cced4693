/* The native methods of NativeClient: a library that links to its own copy of liblazyfree.so. */
#include <jni.h>
#include <lazyfree.h>
#include <pthread.h>

#define NATIVE(type, name, ...) \
  JNIEXPORT type Java_io_lazyfree_NativeClient_##name(JNIEnv *env, jclass owner, __VA_ARGS__)

#pragma GCC diagnostic ignored "-Wunused-parameter"

NATIVE(jlong, allocate, jlong pool, jlong bytes) {
  void *block;
  const lazyfree_status status = lazyfree_allocate((lazyfree_pool *)pool, &block, bytes, NULL);
  return status == LAZYFREE_OK ? (jlong)block : -status;
}

NATIVE(jint, free, jlong pool, jlong block) {
  return lazyfree_free((lazyfree_pool *)pool, (void *)block, NULL);
}

NATIVE(jlong, liveBytes, jlong pool) {
  lazyfree_pool_stats stats;
  const lazyfree_status status = lazyfree_pool_get_stats((lazyfree_pool *)pool, &stats, sizeof stats);
  return status == LAZYFREE_OK ? (jlong)stats.live_bytes : -status;
}

NATIVE(jint, close, jlong pool) { return lazyfree_pool_close((lazyfree_pool *)pool); }

NATIVE(jlong, deviceAlloc, jlong pointer, jlong bytes, jlong stream) {
  const lazyfree_handler handler = *(const lazyfree_handler *)pointer;
  void *block;
  const int status = handler.device_alloc(handler.ctx, &block, bytes, (struct CUstream_st *)stream);
  return status == 0 ? (jlong)block : -status;
}

NATIVE(jint, deviceFree, jlong pointer, jlong block, jlong bytes, jlong stream) {
  const lazyfree_handler handler = *(const lazyfree_handler *)pointer;
  return handler.device_free(handler.ctx, (void *)block, bytes, (struct CUstream_st *)stream);
}

struct errand {
  jlong pool, bytes, result;
  JavaVM *vm;
};

static void *run_errand(void *argument) {
  struct errand *errand = argument;
  void *env;
  errand->result = Java_io_lazyfree_NativeClient_allocate(NULL, NULL, errand->pool, errand->bytes);
  if ((*errand->vm)->GetEnv(errand->vm, &env, JNI_VERSION_1_8) != JNI_EDETACHED) errand->result = 0;
  return NULL;
}

NATIVE(jlong, allocateOnANewThread, jlong pool, jlong bytes) {
  struct errand errand = {pool, bytes, 0, NULL};
  pthread_t thread;
  (*env)->GetJavaVM(env, &errand.vm);
  if (pthread_create(&thread, NULL, run_errand, &errand) == 0) pthread_join(thread, NULL);
  return errand.result;
}

NATIVE(void, throwAndAllocate, jlong pool, jlong bytes, jthrowable exception) {
  (*env)->Throw(env, exception);
  Java_io_lazyfree_NativeClient_allocate(env, owner, pool, bytes);
}

/* What the one native handler has to give, a block at each asking. */
static jlong shelf[1024];
static int shelved;

static int free_from_shelf(void *pool, uint64_t bytes_needed) {
  return shelved > 0 && lazyfree_free(pool, (void *)shelf[--shelved], NULL) == LAZYFREE_OK;
}

NATIVE(jint, addHandler, jlong pool, jlongArray blocks) {
  shelved = (*env)->GetArrayLength(env, blocks);
  (*env)->GetLongArrayRegion(env, blocks, 0, shelved, shelf);
  return lazyfree_spill_handler_add((lazyfree_pool *)pool, free_from_shelf, (void *)pool);
}

NATIVE(jint, removeHandler, jlong pool) {
  return lazyfree_spill_handler_remove((lazyfree_pool *)pool, free_from_shelf, (void *)pool);
}

NATIVE(jlong, beginCapture, jlong pool, jlong handle) {
  struct CUstream_st *stream = (struct CUstream_st *)handle;
  uint64_t scope;
  const lazyfree_status status = lazyfree_capture_begin((lazyfree_pool *)pool, &scope, &stream, 1);
  return status == LAZYFREE_OK ? (jlong)scope : -status;
}

NATIVE(jint, releaseCapture, jlong pool, jlong scope) {
  return lazyfree_capture_release((lazyfree_pool *)pool, scope);
}

NATIVE(jlong, growable, jlong pool, jlong max_bytes) {
  void *buffer;
  const lazyfree_status status = lazyfree_growable_create((lazyfree_pool *)pool, &buffer, max_bytes, NULL, 0);
  return status == LAZYFREE_OK ? (jlong)buffer : -status;
}

NATIVE(jint, resize, jlong pool, jlong buffer, jlong bytes) {
  return lazyfree_growable_resize((lazyfree_pool *)pool, (void *)buffer, bytes, NULL);
}

NATIVE(jint, sleep, jlong pool) { return lazyfree_pool_sleep((lazyfree_pool *)pool); }

NATIVE(jint, wake, jlong pool) { return lazyfree_pool_wake((lazyfree_pool *)pool); }

JNIEXPORT jstring Java_io_lazyfree_NativeClient_lastError(JNIEnv *env, jclass owner) {
  return (*env)->NewStringUTF(env, lazyfree_last_error());
}
