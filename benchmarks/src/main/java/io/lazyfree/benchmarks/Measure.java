package io.lazyfree.benchmarks;

import java.util.Locale;

/** What a process can be asked to measure. Its figures are named after it, such as {@code stream_ns}. */
enum Measure {
    /** Addresses on the default stream. It comes first, so that its first pass is the process's first. */
    DEFAULT,
    /** Single calls, after {@link #DEFAULT} and on its allocator. */
    TAIL,
    /** The first pass alone. */
    FIRST,
    BUFFER,
    /** Non-blocking streams, which lazyfree registers. */
    STREAM,
    /** The same, unregistered. */
    RAW,
    MAX_IDLE,
    TRY_REUSE,
    TRACING,
    RECORDER,
    /** The option that trades driver calls for memory. */
    FRUGAL,
    /** Whether the trace completes under a limit of 1.1 times its live bytes. */
    LIMIT,
    PINNED,
    PIPELINE,
    RAW_PIPELINE,
    THREADS,
    /** One block over many streams, which needs no trace. */
    ROUNDS;

    static Measure named(String name) {
        return valueOf(name.toUpperCase(Locale.ROOT));
    }

    String figure(String suffix) {
        return this + "_" + suffix;
    }

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
