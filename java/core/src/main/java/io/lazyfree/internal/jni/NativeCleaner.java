package io.lazyfree.internal.jni;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.lang.reflect.InvocationTargetException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Cleans up after objects that are collected, even if this class loader is collected with them.
 *
 * <p>A {@code Cleaner} cannot. Its thread holds each action, and so the action's class loader, whose static fields may
 * hold the object: then neither is ever collected. Here the thread runs a class that is defined <em>apart</em>, in a
 * class loader of its own, and holds only objects of the JDK and of such classes.
 */
public final class NativeCleaner {
    /** What a native handle stands for. {@code cleaner.rs} knows the names. */
    public enum Kind { POOL, SCOPE, LOAN, TRANSFERS, VIEW, CACHE, FILE }

    private static final ReferenceQueue<Object> QUEUE = new ReferenceQueue<>();
    private static final Map<Reference<?>, Object> CLEANUPS = new ConcurrentHashMap<>();

    /** The thread has it only weakly. */
    private static @Nullable Runnable afterDisposal;

    private NativeCleaner() {}

    /** Starts the thread, which runs the argument after it has given up a handle. */
    public static void start(Runnable passOnLog) {
        afterDisposal = passOnLog;
        apart(CleanerThread.class, NativeCleaner.class, QUEUE, CLEANUPS, afterDisposal);
    }

    /** Gives up a handle once its owner is unreachable. Returns a key for {@link #revoke}. */
    public static Reference<?> dispose(Object owner, Kind kind, long handle) {
        return register(owner, Map.entry(kind.name(), handle));
    }

    /**
     * Runs an action once an object is unreachable. Its class is {@link #apart} or never dropped. Returns a key for
     * {@link #revoke}.
     */
    public static Reference<?> run(Object owner, Runnable action) {
        return register(owner, action);
    }

    /** Keeps a condition, with all that it refers to, until it is found false after a garbage collection. */
    public static void keepWhile(BooleanSupplier needed) {
        // The thread holds every cleanup, and this one's class is not apart.
        register(new Object(), (Runnable) () -> {
            if (needed.getAsBoolean()) {
                keepWhile(needed);
            }
        });
    }

    private static Reference<?> register(Object owner, Object cleanup) {
        Reference<?> key = new PhantomReference<>(owner, QUEUE);
        CLEANUPS.put(key, cleanup);
        Reference.reachabilityFence(owner);
        return key;
    }

    /** Returns false if it is too late, or was done before. */
    public static boolean revoke(Reference<?> key) {
        return CLEANUPS.remove(key) != null;
    }

    /** Runs once an object is unreachable, provided that it is itself still reachable. */
    public abstract static class Watch extends PhantomReference<Object> implements Runnable {
        protected Watch(Object watched) {
            super(watched, QUEUE);
        }
    }

    /**
     * Makes an object of a class that is defined again, apart. The class must be public, have one constructor, and use
     * no other class but the JDK's.
     */
    public static Object apart(Class<?> type, Object... arguments) {
        String file = type.getName().substring(type.getName().lastIndexOf('.') + 1) + ".class";
        try (InputStream in = type.getResourceAsStream(file)) {
            if (in == null) {
                throw new FileNotFoundException("its class loader does not offer " + file + " as a resource");
            }
            Class<?> copy = defineApart(in.readAllBytes(), type == CleanerThread.class);
            return copy.getConstructors()[0].newInstance(arguments);
        } catch (IOException | ReflectiveOperationException e) {
            Throwable cause = e instanceof InvocationTargetException ? e.getCause() : e;
            throw new UnsupportedOperationException("cannot create " + type.getName() + ": " + cause, cause);
        }
    }

    private static native Class<?> defineApart(byte[] code, boolean isCleanerThread);
}
