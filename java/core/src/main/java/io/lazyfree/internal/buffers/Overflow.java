package io.lazyfree.internal.buffers;

import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Marks the last try of a request, which alone may take host memory. Tries are made through budgets and stores. */
final class Overflow {
    private final boolean isOn;
    private final ThreadLocal<Boolean> isLastTry = new ThreadLocal<>();

    /** Takes the pool's setting. */
    Overflow(@Nullable String bytes) {
        this.isOn = bytes != null && Long.parseLong(bytes) > 0;
    }

    /** Makes that try if it could help, and otherwise throws the refusal. */
    <T> T tryLast(NoRoom refusal, Supplier<T> retry) {
        if (!isOn || !refusal.mayOverflow()) {
            throw refusal;
        }
        boolean isNested = isLastTry();
        isLastTry.set(true);
        try {
            return retry.get();
        } catch (NoRoom again) {
            throw again.spillError() == null && again.mayOverflow() ? refusal : again;
        } finally {
            if (!isNested) {
                isLastTry.remove();
            }
        }
    }

    boolean isLastTry() {
        return isOn && isLastTry.get() != null;
    }
}
