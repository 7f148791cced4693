package io.lazyfree.internal.observe;

import java.util.logging.ConsoleHandler;
import java.util.logging.Level;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import org.jspecify.annotations.Nullable;

/**
 * Saves warnings from {@code java.util.logging}'s shutdown hook, which takes away all handlers and levels while other
 * hooks are still closing pools.
 */
final class LateWarnings {
    private final Logger logger;
    /** As it was last seen before the shutdown. */
    private volatile boolean wanted = true;

    LateWarnings(String name) {
        logger = Logger.getLogger(name);
    }

    void noteLevel() {
        boolean loggable = logger.isLoggable(Level.WARNING);
        if (!isShuttingDown()) {
            wanted = loggable;
        }
    }

    /** Follows the logging of a warning, since a handler that is still there now was there then. */
    void printIfUnheard(String text, @Nullable Throwable cause) {
        noteLevel();
        if (wanted && isShuttingDown() && !hasHandler()) {
            LogRecord record = new LogRecord(Level.WARNING, text);
            record.setLoggerName(logger.getName());
            record.setSourceClassName(null);
            record.setThrown(cause);
            new ConsoleHandler().publish(record);
        }
    }

    private boolean hasHandler() {
        for (Logger next = logger; next != null; next = next.getUseParentHandlers() ? next.getParent() : null) {
            if (next.getHandlers().length > 0) {
                return true;
            }
        }
        return false;
    }

    /** The JDK has no plain question for it. A running thread is no hook that has yet to start, so none is removed. */
    private static boolean isShuttingDown() {
        try {
            return Runtime.getRuntime().removeShutdownHook(Thread.currentThread());
        } catch (IllegalStateException e) {
            return true;
        }
    }
}
