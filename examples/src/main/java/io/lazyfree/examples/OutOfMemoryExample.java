package io.lazyfree.examples;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** A job that forgets to free its activations, runs out of memory, and leaves a dump that shows why. */
public final class OutOfMemoryExample {
    private static final long MIB = 1 << 20;
    private static final AllocationTag WEIGHTS = AllocationTag.of("weights");
    private static final AllocationTag SCRATCH = AllocationTag.of("scratch");
    private static final AllocationTag ACTIVATIONS = AllocationTag.of("activations");

    private OutOfMemoryExample() {}

    /**
     * Prints the report of the failure, which names the dump in {@code build/dumps}.
     *
     * @param args none for GPU 0, or {@code --simulated} for no GPU
     * @throws IOException if that folder cannot be made
     */
    public static void main(String[] args) throws IOException {
        Path dumps = Files.createDirectories(Path.of("build", "dumps"));
        try (GpuPool pool = Devices.builder(args).limit(256 * MIB).flightRecorder(dumps).build()) {
            pool.allocate(64 * MIB, WEIGHTS);
            for (int step = 0; step < 100; step++) {
                long scratch = pool.allocate(16 * MIB, SCRATCH);
                pool.allocate(8 * MIB, ACTIVATIONS);
                pool.free(scratch);
            }
        } catch (GpuOutOfMemoryException e) {
            System.out.println(e.getMessage());
        }
    }
}
