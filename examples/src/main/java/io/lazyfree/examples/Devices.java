package io.lazyfree.examples;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import java.util.List;

/** Chooses the device from an example's command line. */
final class Devices {
    private Devices() {}

    /** A builder for GPU 0, or for a simulated device of 1 GiB if the only argument is {@code --simulated}. */
    static GpuPoolBuilder builder(String[] args) {
        if (args.length > 0 && !List.of(args).equals(List.of("--simulated"))) {
            throw new IllegalArgumentException("the only option is --simulated, but got " + List.of(args));
        }
        return args.length == 0 ? GpuPool.builder().device(0) : GpuPool.builder().simulated(1L << 30);
    }
}
