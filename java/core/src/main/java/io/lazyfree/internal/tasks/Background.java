package io.lazyfree.internal.tasks;

import io.lazyfree.internal.observe.Logs;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * The threads behind waiting requests: a timer, and workers for those that have no thread of their own. All end soon
 * after the last wait, since they keep this class loader.
 */
final class Background {
    private static final long LINGER_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final int FEW_WORKERS = 2;
    /** Workers run spill handlers and users' callbacks. If none has finished for so long, they are blocked. */
    private static final long STARVED_NANOS = TimeUnit.MILLISECONDS.toNanos(10);
    private static final ThreadPoolExecutor WORKERS = new ThreadPoolExecutor(FEW_WORKERS, Integer.MAX_VALUE,
            LINGER_NANOS, TimeUnit.NANOSECONDS, new LinkedBlockingQueue<>(), work -> daemon(work, "lazyfree-async"));

    /** Guarded by the arbiter's lock. */
    private static @Nullable Thread timer;

    private long busyAt = Arbiter.now();
    private long completed;
    private long completedAt = busyAt;

    static {
        WORKERS.allowCoreThreadTimeOut(true);
    }

    private Background() {}

    private static Thread daemon(Runnable work, String name) {
        Thread thread = new Thread(null, work, name, 0, false);
        thread.setDaemon(true);
        thread.setContextClassLoader(Background.class.getClassLoader());
        return thread;
    }

    static void execute(Runnable work) {
        WORKERS.execute(work);
    }

    static void startTimer() {
        if (timer == null) {
            Thread thread = daemon(new Background()::keepTime, "lazyfree-tasks");
            // The next wait starts another.
            thread.setUncaughtExceptionHandler((dead, error) -> {
                synchronized (Arbiter.LOCK) {
                    timer = null;
                }
                Logs.log(System.Logger.Level.ERROR, "the timer of waiting requests has failed", error);
            });
            thread.start();
            timer = thread;
        }
    }

    /** Has the timer look at the queues now. */
    static void hurry() {
        LockSupport.unpark(timer);
    }

    private void keepTime() {
        List<Runnable> warnings = new ArrayList<>();
        while (true) {
            long pause;
            synchronized (Arbiter.LOCK) {
                long now = Arbiter.now();
                busyAt = Arbiter.isAnyoneWaiting() || !WORKERS.getQueue().isEmpty() ? now : busyAt;
                if (now - busyAt > LINGER_NANOS) {
                    timer = null;
                    return;
                }
                pause = Arbiter.tick(now, warnings);
            }
            warnings.forEach(Runnable::run);
            warnings.clear();
            addWorkerIfStarved(Arbiter.now());
            Thread.interrupted();
            LockSupport.parkNanos(pause);
        }
    }

    private void addWorkerIfStarved(long now) {
        long done = WORKERS.getCompletedTaskCount();
        boolean hasBacklog = !WORKERS.getQueue().isEmpty();
        if (done != completed || !hasBacklog) {
            completed = done;
            completedAt = now;
            if (!hasBacklog && WORKERS.getCorePoolSize() > FEW_WORKERS) {
                WORKERS.setCorePoolSize(FEW_WORKERS);
            }
        } else if (now - completedAt >= STARVED_NANOS) {
            completedAt = now;
            WORKERS.setCorePoolSize(Math.max(FEW_WORKERS, WORKERS.getPoolSize() + 1));
        }
    }
}
