package io.lazyfree.examples;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.jcuda.JCudaHandles;
import jcuda.driver.CUstream;
import jcuda.driver.CUstream_flags;
import jcuda.driver.JCudaDriver;

/** A stream of the calling thread that does not wait for the default one, and its registration with a pool. */
final class CudaStream implements AutoCloseable {
    private final CUstream handle = new CUstream();
    private final GpuStream registered;

    CudaStream(GpuPool pool) {
        Kernels.enterPrimaryContext();
        JCudaDriver.cuStreamCreate(handle, CUstream_flags.CU_STREAM_NON_BLOCKING);
        registered = pool.register(JCudaHandles.stream(handle).handle());
    }

    CUstream handle() {
        return handle;
    }

    GpuStream registered() {
        return registered;
    }

    @Override
    public void close() {
        registered.close();
        JCudaDriver.cuStreamDestroy(handle);
    }
}
