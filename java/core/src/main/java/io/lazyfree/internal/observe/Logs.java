package io.lazyfree.internal.observe;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** The logger {@code io.lazyfree}, which the native log reaches too. */
public final class Logs {
    private static final Logger LOGGER = System.getLogger("io.lazyfree");
    /** Another logging library has its own way of ending, and a runtime may lack the JDK's. */
    private static final @Nullable LateWarnings LATE =
            "java.logging".equals(LOGGER.getClass().getModule().getName()) ? new LateWarnings(LOGGER.getName()) : null;
    private static final AtomicBoolean HAS_FAILED = new AtomicBoolean();

    private Logs() {}

    /** Starts the JDK's logging, which takes tens of milliseconds that the first allocation should not. */
    public static void start() {
        try {
            LOGGER.isLoggable(Level.DEBUG);
            if (LATE != null) {
                LATE.noteLevel();
            }
        } catch (RuntimeException | LinkageError e) {
            log(Level.WARNING, "logging could not be started", e);
        }
    }

    /** Never throws: the caller may hold a block that nobody else knows of, or be half way through closing. */
    public static void log(Level level, String text, @Nullable Throwable cause) {
        try {
            LOGGER.log(level, text, cause);
            if (LATE != null && level.compareTo(Level.WARNING) >= 0) {
                LATE.printIfUnheard(text, cause);
            }
        } catch (Throwable e) {
            if (!HAS_FAILED.getAndSet(true)) {
                System.err.println("lazyfree: a log handler threw " + e + " at \"" + text + "\"; this is said once");
            }
        }
    }
}
