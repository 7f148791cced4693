/* The native methods of NativeClient: a library that links to its own copy of liblazyfree.so. */
#include <jni.h>
#include <lazyfree.h>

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

JNIEXPORT jstring Java_io_lazyfree_NativeClient_lastError(JNIEnv *env, jclass owner) {
  return (*env)->NewStringUTF(env, lazyfree_last_error());
}
