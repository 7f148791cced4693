package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.GrowableBuffer;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.Fixtures.Run;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Traces and dumps of jobs that resize, sleep and overflow. */
class AddressesTest {
    @TempDir
    private Path directory;

    private static GpuPoolBuilder limited() {
        return GpuPool.builder().simulated(1024 * MIB).limit(64 * MIB);
    }

    private static GrowableBuffer grow(GpuPool pool) {
        GrowableBuffer cache = pool.growable(1024 * MIB, GpuStream.DEFAULT, AllocationTag.of("cache"));
        for (long mib = 1; mib <= 60; mib++) {
            cache.resize(mib * MIB);
        }
        return cache;
    }

    @Test
    void aReplayDoesWhatTheJobDid() {
        Path file = directory.resolve("job.csv");
        PoolStats job;
        try (GpuPool pool = limited().overflow(32 * MIB).recordTrace(file).build()) {
            try (GrowableBuffer cache = grow(pool)) {
                pool.free(pool.allocate(20 * MIB));
                cache.resize(70 * MIB);
                cache.resize(30 * MIB);
                pool.sleep();
                pool.free(pool.allocate(20 * MIB));
                pool.wake();
            }
            job = pool.stats();
        }
        Run run = run("replay", file, "--json", "--html", directory.resolve("job.html"));
        assertThat(run.code()).as(run.err()).isZero();
        assertThat(Stream.of("peakLiveBytes", "peakReservedBytes", "peakHostBytes", "allocations", "leftOut")
                .map(name -> run.number("pool", name)))
                .containsExactly(80 * MIB, 64 * MIB, job.peakHostBytes(), job.allocations(), 0L);
        assertThat(run("replay", file).out()).contains("Peak on the host", "80 MiB").doesNotContain("missing free");
        assertThat(run("replay", file, "--overflow=0").code()).isNotZero();
        assertThat(run("replay", file, "--overflow=0", "--limit=1g", "--plain-segments").code()).isZero();
        Run withoutPages = run("replay", file, "--strategy=eager");
        assertThat(withoutPages.code()).isEqualTo(Main.BAD_INPUT);
        assertThat(withoutPages.err()).contains("overflow needs a pool of pages", "those in " + file);
    }

    @Test
    void aDumpReproducesAFailedGrowth() throws IOException {
        try (GpuPool pool = limited().flightRecorder(directory).build(); GrowableBuffer cache = grow(pool)) {
            assertThatThrownBy(() -> cache.resize(70 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
        }
        try (Stream<Path> dumps = Files.list(directory)) {
            Run run = run("replay", dumps.findAny().orElseThrow());
            assertThat(run.out()).contains("cache", "70 MiB", "limit reached");
            assertThat(run.err()).isEmpty();
        }
    }
}
