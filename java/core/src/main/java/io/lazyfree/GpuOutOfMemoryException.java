package io.lazyfree;

import io.lazyfree.internal.buffers.Failure;
import io.lazyfree.internal.jni.Figures;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Thrown when a request finds no room, even after the pool has used its idle memory and asked its spill handlers. The
 * message reports the request, the live and idle bytes, the limit, the device's free memory, the largest holders by tag
 * and a {@linkplain Verdict verdict}.
 */
public final class GpuOutOfMemoryException extends RuntimeException {
    static final Failure.Editor EDITOR = new Failure.Editor() {
        @Override
        public GpuOutOfMemoryException amended(GpuOutOfMemoryException report, @Nullable String cause, String more) {
            String text = report.getMessage() + more;
            return cause == null ? new GpuOutOfMemoryException(text, report.verdict, report)
                    : new GpuOutOfMemoryException("out of GPU memory, " + cause + text.substring(text.indexOf(':')),
                            Verdict.LIMIT_REACHED, report);
        }

        @Override
        public void nameDump(GpuOutOfMemoryException report, String file) {
            report.dump = file;
        }
    };

    private static final long serialVersionUID = 1L;

    /** Why the request did not fit. */
    public enum Verdict {
        /** The request and the live blocks exceed the limit, a budget or the device. */
        LIMIT_REACHED,
        /** The request would fit if other processes or libraries held less of the device. */
        DEVICE_TAKEN,
        /** Enough memory is idle, but it lies on pages that also hold part of a live block. */
        PAGES_PINNED,
        /** A test asked for this failure, with {@link GpuPool#injectOutOfMemory} or through a budget. */
        INJECTED
    }

    private final Verdict verdict;
    /** The report's numbers, in the order of their accessors. */
    private final long[] figures;
    private final TagUsage[] holders;
    /** Not part of the first message, since a task's report is thrown before it is known to be a failure. */
    private volatile @Nullable String dump;

    /** Called from native code. */
    GpuOutOfMemoryException(String message, String verdict, long[] numbers, long[] holders) {
        super(message);
        Figures report = new Figures("OutOfMemory", numbers);
        this.verdict = Verdict.valueOf(verdict);
        this.figures = new long[] {
            report.get("requestedBytes"), report.get("neededBytes"), report.get("liveBytes"), report.get("idleBytes"),
            report.get("limitBytes"), report.get("deviceFreeBytes"),
        };
        this.holders = TagUsage.decode(holders).toArray(TagUsage[]::new);
    }

    private GpuOutOfMemoryException(String message, Verdict verdict, GpuOutOfMemoryException original) {
        super(message);
        this.verdict = verdict;
        this.figures = original.figures;
        this.holders = original.holders;
    }

    /** {@return the report, which ends with the flight recorder's file if one was written} */
    @Override
    public String getMessage() {
        return dump == null ? super.getMessage() : super.getMessage() + "; dumped to " + dump;
    }

    /** {@return why the request did not fit} */
    public Verdict verdict() {
        return verdict;
    }

    /** {@return the bytes asked for} */
    public long requestedBytes() {
        return figures[0];
    }

    /** {@return the bytes that must be freed at least, or 0 if no amount would help} */
    public long neededBytes() {
        return figures[1];
    }

    /** {@return the bytes in live blocks, and in freed ones that a graph still holds} */
    public long liveBytes() {
        return figures[2];
    }

    /** {@return the bytes that the pool had reserved besides the live ones} */
    public long idleBytes() {
        return figures[3];
    }

    /** {@return the pool's limit, or {@link Long#MAX_VALUE} if it has none} */
    public long limitBytes() {
        return figures[4];
    }

    /** {@return the bytes that were free on the device} */
    public long deviceFreeBytes() {
        return figures[5];
    }

    /** {@return the live blocks by tag, largest first} */
    public List<TagUsage> holders() {
        return List.of(holders);
    }
}
