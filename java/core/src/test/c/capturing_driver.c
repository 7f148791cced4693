/* The C tests' stand-in for libcuda.so, with its captures as the native methods of CaptureReuseTest.Job. */
#include "../../../../../tests/c/paged_driver.c"

void Java_io_lazyfree_CaptureReuseTest_00024Job_beginCapture(void *env, void *type, int64_t stream) {
    begin_capture(stream, 0);
}

int32_t Java_io_lazyfree_CaptureReuseTest_00024Job_endCapture(void *env, void *type) { return end_capture(); }
