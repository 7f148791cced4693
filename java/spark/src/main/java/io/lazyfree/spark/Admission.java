package io.lazyfree.spark;

import java.time.Duration;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;
import org.apache.spark.TaskKilledException;

/**
 * Lets fewer tasks of a stage use a GPU at once, after they have run each other out of memory.
 *
 * <p>A Spark task cannot be rolled back, so when all hold some memory and wait for more, one fails. Without this, its
 * next attempts would meet the same crowd, and fail the job.
 */
final class Admission {
    private static final int STAGES_REMEMBERED = 256;
    private static final long POLL_MILLIS = 100;
    /** If no task ends for so long, those that have places may be waiting for the one that is kept out. */
    private static final long MOST_IDLE_POLLS = TimeUnit.MINUTES.toMillis(5) / POLL_MILLIS;

    private final Lock lock = new ReentrantLock();
    private final Condition left = lock.newCondition();
    /** The most recently used last. */
    private final Map<Integer, Stage> stages = new LinkedHashMap<>(16, 0.75f, true);
    private final Duration maxWait;

    private static final class Stage {
        final Set<Ticket> inside = new HashSet<>();
        int places = Integer.MAX_VALUE;
    }

    Admission(Duration maxWait) {
        this.maxWait = maxWait;
    }

    /** Spark may kill a task without interrupting its thread. */
    Ticket ticket(int stageId, BooleanSupplier isKilled) {
        lock.lock();
        try {
            Stage stage = stages.computeIfAbsent(stageId, id -> new Stage());
            if (stages.size() > STAGES_REMEMBERED) {
                stages.remove(stages.keySet().iterator().next());
            }
            return new Ticket(stage, isKilled);
        } finally {
            lock.unlock();
        }
    }

    /** One task's place. */
    final class Ticket {
        private final Stage stage;
        private final BooleanSupplier isKilled;
        private volatile boolean used;
        private volatile boolean holdsMemory;

        private Ticket(Stage stage, BooleanSupplier isKilled) {
            this.stage = stage;
            this.isKilled = isKilled;
        }

        /** Takes a place, the first time. A task that has memory must not wait, since others may be waiting for it. */
        void enter(boolean mayWait) {
            if (used) {
                return;
            }
            lock.lock();
            try {
                if (mayWait) {
                    awaitPlace();
                }
                if (!used) {
                    used = true;
                    stage.inside.add(this);
                }
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
                CancellationException cancelled = new CancellationException("interrupted while waiting for the GPU");
                cancelled.initCause(e);
                throw cancelled;
            } finally {
                lock.unlock();
            }
        }

        private void awaitPlace() throws InterruptedException {
            long start = System.nanoTime();
            int idlePolls = 0;
            while (!used && stage.inside.size() >= stage.places && idlePolls < MOST_IDLE_POLLS
                    && maxWait.compareTo(Duration.ofNanos(System.nanoTime() - start)) > 0) {
                if (isKilled.getAsBoolean()) {
                    throw new TaskKilledException();
                }
                idlePolls = left.await(POLL_MILLIS, TimeUnit.MILLISECONDS) ? 0 : idlePolls + 1;
            }
        }

        void noteMemory() {
            holdsMemory = true;
        }

        /** The task has failed for want of memory. Halving makes the number of such failures small. */
        void noteCrowdedOut() {
            lock.lock();
            try {
                int holders = (int) stage.inside.stream().filter(ticket -> ticket.holdsMemory).count();
                if (holders > 1) {
                    stage.places = Math.min(stage.places, holders / 2);
                }
            } finally {
                lock.unlock();
            }
        }

        void leave() {
            lock.lock();
            try {
                used = true;
                if (stage.inside.remove(this)) {
                    left.signalAll();
                }
            } finally {
                lock.unlock();
            }
        }
    }
}
