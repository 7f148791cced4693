package io.lazyfree.tasks;

import org.jspecify.annotations.Nullable;

/** One block's bytes in an account, and who is expected to free them. The arbiter's lock guards it. */
final class Charge {
    final Account account;
    final long bytes;

    private @Nullable Attempt holder;
    private boolean kept;
    private boolean refunded;

    /** Without a holder, the block is a store's. */
    Charge(Account account, long bytes, @Nullable Attempt holder) {
        this.account = account;
        this.bytes = bytes;
        this.holder = holder;
        account.addUsed(bytes);
        if (holder != null) {
            holder.admit();
            holder.addHeld(bytes);
        }
    }

    /** The block leaves its scope, for the caller of {@code keep} or else for a store. */
    void handOver(boolean toCaller) {
        if (holder != null) {
            holder.addHeld(-bytes);
            holder = null;
        }
        if (kept != toCaller && !refunded) {
            kept = toCaller;
            account.addKept(kept ? bytes : -bytes);
        }
    }

    void refund() {
        handOver(false);
        if (!refunded) {
            refunded = true;
            account.addUsed(-bytes);
        }
    }
}
