package io.lazyfree.benchmarks;

import jcuda.NativePointerObject;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUstream;
import jcuda.driver.CUstream_flags;
import jcuda.driver.JCudaDriver;

/** A non-blocking stream of GPU 0, whose context it makes current. */
final class CudaStream {
    private final CUstream stream = new CUstream();

    CudaStream() {
        JCudaDriver.setExceptionsEnabled(true);
        CUdevice device = new CUdevice();
        CUcontext context = new CUcontext();
        JCudaDriver.cuInit(0);
        JCudaDriver.cuDeviceGet(device, 0);
        JCudaDriver.cuDevicePrimaryCtxRetain(context, device);
        JCudaDriver.cuCtxSetCurrent(context);
        JCudaDriver.cuStreamCreate(stream, CUstream_flags.CU_STREAM_NON_BLOCKING);
    }

    static void waitForAll() {
        JCudaDriver.cuCtxSynchronize();
    }

    long handle() {
        return new NativePointerObject(stream) {
            long handle() {
                return getNativePointer();
            }
        }.handle();
    }

    void clear(long address, long bytes) {
        JCudaDriver.cuMemsetD8Async(new CUdeviceptr().withByteOffset(address), (byte) 0, bytes, stream);
    }
}
