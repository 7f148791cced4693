package io.lazyfree.internal.observing;

import java.lang.System.Logger.Level;

/** Keeps a trace whole when the JVM exits with its pool open. */
public final class ExitHook {
    private ExitHook() {}

    /** Returns the action that takes the hook out again. */
    public static Runnable register(Runnable flushTrace) {
        Thread hook = new Thread(flushTrace, "lazyfree-trace");
        Runtime.getRuntime().addShutdownHook(hook);
        return () -> {
            try {
                Runtime.getRuntime().removeShutdownHook(hook);
            } catch (IllegalStateException e) {
                Logs.log(Level.TRACE, "the JVM is exiting, and the hook is harmless", e);
            }
        };
    }
}
