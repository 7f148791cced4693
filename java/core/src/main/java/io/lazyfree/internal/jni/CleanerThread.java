package io.lazyfree.internal.jni;

import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.lang.ref.WeakReference;
import java.security.PrivilegedAction;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;

/**
 * The thread of {@link NativeCleaner}, which defines this class apart. It ends when the class loader that it serves has
 * been collected, and the last cleanup has run.
 */
public final class CleanerThread implements PrivilegedAction<Thread>, Callable<Boolean> {
    /** From this release on, a new thread no longer remembers the classes on its creator's stack. */
    private static final int WITHOUT_ACCESS_CONTROL = 24;

    private final ReferenceQueue<Object> queue;
    /** Each is an action, or the name of a kind with a handle. */
    private final Map<Reference<?>, Object> cleanups;
    private final Reference<Object> served;
    private final Reference<Runnable> afterDisposal;
    /** Pools that were collected with live blocks. They go with the class loader. */
    private final List<Object> postponed = new ArrayList<>();

    @SuppressWarnings("removal")
    public CleanerThread(Class<?> served, ReferenceQueue<Object> queue, Map<Reference<?>, Object> cleanups,
            Runnable afterDisposal) {
        this.queue = queue;
        this.cleanups = cleanups;
        this.served = new PhantomReference<>(served, queue);
        this.afterDisposal = new WeakReference<>(afterDisposal);
        boolean remembers = Runtime.version().feature() < WITHOUT_ACCESS_CONTROL;
        (remembers ? java.security.AccessController.doPrivileged(this) : run()).start();
    }

    /** Makes a thread that inherits nothing from this one. */
    @Override
    public Thread run() {
        ThreadGroup group = Thread.currentThread().getThreadGroup();
        while (group.getParent() != null) {
            group = group.getParent();
        }
        Thread thread = new Thread(group, new FutureTask<>(this), "lazyfree-cleaner", 0, false);
        thread.setContextClassLoader(null);
        thread.setDaemon(true);
        return thread;
    }

    /** Runs each cleanup as it comes due. */
    @Override
    public Boolean call() {
        while (!served.refersTo(null) || !cleanups.isEmpty() || !postponed.isEmpty()) {
            try {
                takeNext();
            } catch (Throwable e) {
                // As with a Cleaner, neither an interrupt nor one failure stops the rest.
                continue;
            }
        }
        stopIdleHelpers();
        return true;
    }

    /** A method of its own, so that no variable holds the last reference while the thread waits. */
    private void takeNext() throws InterruptedException {
        if (served.refersTo(null) && !postponed.isEmpty()) {
            clean(postponed.remove(postponed.size() - 1));
            return;
        }
        Reference<?> due = queue.remove();
        Object cleanup = due instanceof Runnable ? due : cleanups.remove(due);
        if (cleanup != null) {
            clean(cleanup);
        }
    }

    private void clean(Object cleanup) {
        if (cleanup instanceof Map.Entry<?, ?> handle) {
            if (!dispose((String) handle.getKey(), (Long) handle.getValue(), served.refersTo(null))) {
                postponed.add(cleanup);
            }
            Runnable next = afterDisposal.get();
            if (next != null) {
                next.run();
            }
        } else {
            ((Runnable) cleanup).run();
        }
    }

    private static native boolean dispose(String kind, long handle, boolean loaderIsGone);

    /** Ends the threads that help with copies, if they are idle. */
    private static native void stopIdleHelpers();
}
