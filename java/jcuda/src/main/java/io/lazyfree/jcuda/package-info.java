/**
 * A pool's memory as JCuda's pointers, on JCuda's streams, for both the runtime and the driver API.
 *
 * <p>{@link io.lazyfree.jcuda.JCudaPool} takes the place of {@code cudaMalloc} and {@code cudaFree}.
 * {@link io.lazyfree.jcuda.JCudaHandles} converts between the two libraries' types. Neither calls
 * JCuda's native code, so both work on the simulated device.
 */
@NullMarked
package io.lazyfree.jcuda;

import org.jspecify.annotations.NullMarked;
