package io.lazyfree.benchmarks;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;

/** Goes round 1,024 sizes in a shuffled order. */
final class Sizes {
    static final int COUNT = 1024;

    private final long[] sizes;
    private int position;

    Sizes() {
        List<Long> all = new ArrayList<>(LongStream.rangeClosed(1, COUNT).map(i -> i * 4000).boxed().toList());
        Collections.shuffle(all, new Random(1));
        sizes = all.stream().mapToLong(Long::longValue).toArray();
    }

    static long addressFor(long size) {
        return 0x7f00_0000_0000L + size * 4096;
    }

    long next() {
        position = (position + 1) % COUNT;
        return sizes[position];
    }
}
