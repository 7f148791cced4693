package io.lazyfree;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;

/** The logger {@code io.lazyfree}, which the native log reaches too. */
final class Logs {
    static final Logger LOGGER = System.getLogger("io.lazyfree");

    private Logs() {}

    /** Passes on what native code has queued. Each record begins with the digit of its level. */
    static void collect() {
        for (String record = Native.takeLog(); record != null; record = Native.takeLog()) {
            Level level = switch (record.charAt(0)) {
                case '1' -> Level.ERROR;
                case '2' -> Level.WARNING;
                case '3' -> Level.INFO;
                default -> Level.DEBUG;
            };
            LOGGER.log(level, record.substring(1));
        }
    }
}
