package io.lazyfree.tasks;

import org.jspecify.annotations.Nullable;

/**
 * The life of one scope of a task: one execution of a {@link Run}'s work, or a {@link Budget#scope}, which cannot be
 * repeated. It does not refer to the scope, or a leak of that would go unnoticed. The arbiter's lock guards what is
 * not volatile.
 */
final class Attempt {
    final Task task;
    final Account account;
    final long number;
    /** Null if it cannot be repeated. */
    final @Nullable Effort effort;
    final KeptBuffers kept = new KeptBuffers();
    final HeldFailures failures = new HeldFailures();

    /** The innermost repeatable attempt that was open when this one began. */
    private final @Nullable Attempt outer;
    private boolean admitted;
    private boolean borrows;
    private volatile boolean ended;
    private long held;
    private volatile boolean rolledBack;

    Attempt(Task task, Account account, @Nullable Effort effort) {
        this.task = task;
        this.account = account;
        this.effort = effort;
        Attempt around = task.newestAttempt();
        this.outer = around == null ? null : around.repeatable();
        this.number = task.add(this);
    }

    /** What a rollback from here would repeat: this attempt, one around it, or nothing. */
    @Nullable Attempt repeatable() {
        return effort != null && !ended ? this : enclosing();
    }

    @Nullable Attempt enclosing() {
        return outer == null ? null : outer.repeatable();
    }

    /** Whether a report that left this attempt's work could still lead to a split, here or further out. */
    boolean maySplit() {
        for (Attempt at = repeatable(); at != null; at = at.enclosing()) {
            if (at.effort != null && !at.effort.timedOut && !at.effort.lastChance) {
                return true;
            }
        }
        return false;
    }

    /** Until then the task is in no line for it, and nobody waits for it. */
    void admit() {
        if (!admitted && !ended) {
            admitted = true;
            task.join(account);
        }
    }

    void addHeld(long bytes) {
        if (!ended) {
            held += bytes;
            task.addHeld(account, bytes);
        }
    }

    /** Notes that it has taken memory other than through its scope, which it may hold until it ends. */
    void borrow() {
        if (!borrows && !ended) {
            admit();
            borrows = true;
            task.countBorrowing(1);
        }
    }

    void rollBack() {
        rolledBack = true;
    }

    boolean isRolledBack() {
        return rolledBack;
    }

    /** Whether this attempt, or one around it, has been rolled back. */
    boolean isVoid() {
        for (Attempt at = repeatable(); at != null; at = at.enclosing()) {
            if (at.rolledBack) {
                return true;
            }
        }
        return false;
    }

    boolean hasEnded() {
        return ended;
    }

    static IllegalStateException ended() {
        return new IllegalStateException("the scope is closed");
    }

    /** Returns whether it had been admitted. */
    boolean end() {
        if (admitted) {
            addHeld(-held);
            task.leave(account);
        }
        if (borrows) {
            task.countBorrowing(-1);
        }
        task.remove(this);
        ended = true;
        return admitted;
    }
}
