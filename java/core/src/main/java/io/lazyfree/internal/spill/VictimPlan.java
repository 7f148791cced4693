package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.BufferPool;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/**
 * Chooses victims by the room that they really free. It frees the candidates on paper, the least recently used first,
 * until that empties enough pages or a long enough range. Only those that lie there are chosen. It touches no pool.
 */
final class VictimPlan<T> {
    /** A block that could be spilled. */
    record Candidate<T>(T victim, long address, long size) {}

    private final long[] pageStarts;
    private final long[] pageEnds;
    /** The granules of all pages are numbered in order, with an unused number wherever addresses jump. */
    private final int[] firstGranule;
    /** For each granule: its page, and how many blocks touch it. */
    private final int[] pageOf;
    private final int[] blocks;
    /** For each page, how many of its granules any block touches. */
    private final int[] busyGranules;
    /** At each end of a run of empty granules, its length. It is 0 in a granule that is not empty. */
    private final int[] runLength;
    private final long[] occupied;

    /** Both arrays hold the start and the end of each range, in order of address. */
    VictimPlan(long[] pages, long[] occupied) {
        this.occupied = occupied;
        int count = pages.length / 2;
        pageStarts = IntStream.range(0, count).mapToLong(page -> pages[2 * page]).toArray();
        pageEnds = IntStream.range(0, count).mapToLong(page -> pages[2 * page + 1]).toArray();
        firstGranule = new int[count];
        int next = 0;
        for (int page = 0; page < count; page++) {
            firstGranule[page] = next + (page > 0 && pageEnds[page - 1] == pageStarts[page] ? 0 : 1);
            next = firstGranule[page] + granulesIn(pageEnds[page] - pageStarts[page]);
        }
        pageOf = new int[next + 1];
        blocks = new int[next + 1];
        runLength = new int[next + 1];
        busyGranules = new int[count];
        for (int i = 0; i < occupied.length; i += 2) {
            granulesUnder(occupied[i], occupied[i + 1]).forEach(granule -> blocks[granule]++);
        }
        for (int page = 0; page < count; page++) {
            for (int granule : granulesUnder(pageStarts[page], pageEnds[page]).toArray()) {
                pageOf[granule] = page;
                if (blocks[granule] == 0) {
                    joinRuns(granule);
                } else {
                    busyGranules[page]++;
                }
            }
        }
    }

    /** Whether one block's hole serves a request. A small request can use a large block's only as a whole granule. */
    static boolean isEnough(long blockSize, long bytes) {
        boolean isSameKind = (blockSize <= Eviction.SMALL) == (bytes <= Eviction.SMALL);
        return blockSize >= (isSameKind ? bytes : 2 * BufferPool.GRANULE);
    }

    /**
     * If no choice is enough, it gives those that empty any page. It may be called once.
     *
     * @param candidates the least recently used first
     * @param bytes the request
     * @param neededBytes how much of whole pages would do
     */
    List<T> choose(List<Candidate<T>> candidates, long bytes, long neededBytes) {
        int span = granulesIn(bytes);
        Set<Integer> emptied = new HashSet<>();
        long emptiedBytes = 0;
        SmallBlocks small = bytes <= Eviction.SMALL ? new SmallBlocks(occupied) : null;
        for (int i = 0; i < candidates.size() && emptiedBytes < neededBytes; i++) {
            Candidate<T> next = candidates.get(i);
            if (isEnough(next.size(), bytes)) {
                return List.of(next.victim());
            }
            long hole = small == null ? -1 : small.free(next.address(), next.size(), bytes);
            if (hole >= 0) {
                return candidates.subList(0, i + 1).stream()
                        .filter(each -> each.address() < hole + bytes && hole < each.address() + each.size())
                        .map(Candidate::victim).toList();
            }
            for (int granule : granulesUnder(next).toArray()) {
                if (--blocks[granule] != 0) {
                    continue;
                }
                int start = joinRuns(granule);
                if (runLength[start] >= span) {
                    int from = Math.max(start, granule - span + 1);
                    return touching(candidates.subList(0, i + 1), at -> from <= at && at < from + span);
                }
                int page = pageOf[granule];
                if (--busyGranules[page] == 0) {
                    emptied.add(page);
                    emptiedBytes += pageEnds[page] - pageStarts[page];
                }
            }
        }
        return touching(candidates, granule -> emptied.contains(pageOf[granule]));
    }

    private List<T> touching(List<Candidate<T>> candidates, IntPredicate chosen) {
        return candidates.stream().filter(candidate -> granulesUnder(candidate).anyMatch(chosen))
                .map(Candidate::victim).toList();
    }

    /** Adds an empty granule to the runs beside it, and returns where the result starts. */
    private int joinRuns(int granule) {
        int start = granule - runLength[granule - 1];
        int end = granule + runLength[granule + 1];
        runLength[start] = end - start + 1;
        runLength[end] = end - start + 1;
        return start;
    }

    private IntStream granulesUnder(Candidate<T> candidate) {
        return granulesUnder(candidate.address(), candidate.address() + candidate.size());
    }

    /** There are none if the range is on no page, as when the pool has grown since it listed them. */
    private IntStream granulesUnder(long start, long end) {
        int first = granuleAt(start);
        int last = granuleAt(end - 1);
        return first < 0 || last < 0 ? IntStream.empty() : IntStream.rangeClosed(first, last);
    }

    private int granuleAt(long address) {
        int found = Arrays.binarySearch(pageStarts, address);
        int page = found < 0 ? -found - 2 : found;
        return page < 0 || address >= pageEnds[page] ? -1
                : firstGranule[page] + (int) ((address - pageStarts[page]) / BufferPool.GRANULE);
    }

    private static int granulesIn(long bytes) {
        return (int) (BufferPool.inGranules(bytes) / BufferPool.GRANULE);
    }
}
