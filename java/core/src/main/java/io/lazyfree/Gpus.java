package io.lazyfree;

import io.lazyfree.internal.jni.Native;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** Lists this machine's GPUs, without creating a CUDA context. */
public final class Gpus {
    private Gpus() {}

    /**
     * {@return the reason why no pool can be created on a GPU here, or an empty result if one can} This never throws.
     */
    public static Optional<String> whyUnavailable() {
        try {
            return list().isEmpty() ? Optional.of("the NVIDIA driver offers no GPU") : Optional.empty();
        } catch (GpuDriverException | UnsupportedOperationException e) {
            return Optional.of(e.getMessage());
        }
    }

    /**
     * {@return the GPUs, by ordinal}
     *
     * @throws GpuDriverException if there is no working driver
     * @throws UnsupportedOperationException if the native library cannot be loaded
     */
    public static List<GpuInfo> list() {
        Native.load();
        List<GpuInfo> gpus = new ArrayList<>();
        for (Object gpu = Native.describeGpu(0); gpu != null; gpu = Native.describeGpu(gpus.size())) {
            gpus.add((GpuInfo) gpu);
        }
        return List.copyOf(gpus);
    }
}
