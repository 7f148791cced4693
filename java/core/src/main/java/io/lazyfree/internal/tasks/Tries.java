package io.lazyfree.internal.tasks;

import io.lazyfree.SpillHandler;
import io.lazyfree.internal.buffers.SpillHandlers;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.jni.BlockRequest;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Each call makes one try for a buffer that counts against a budget: it spills, but throws {@link NoRoom} and does not
 * wait. It charges first, so that no limit is passed even for a moment.
 */
final class Tries implements Supplier<View> {
    private final PoolTasks tasks;
    private final Account account;
    private final @Nullable Task holder;
    private final BlockRequest wanted;
    private final StreamRef stream;
    private final Tag tag;
    private @Nullable Request<?> request;

    Tries(PoolTasks tasks, Account account, @Nullable Task holder, long bytes, StreamRef stream, Tag tag) {
        this.tasks = tasks;
        this.account = account;
        this.holder = holder;
        this.wanted = new BlockRequest(bytes, stream.token, tag.id());
        this.stream = stream;
        this.tag = tag;
    }

    BlockRequest wanted() {
        return wanted;
    }

    /** Makes a try throw instead of charging the budget once this request has been cancelled. */
    void stopWith(Request<?> cancellable) {
        request = cancellable;
    }

    @Override
    public View get() {
        return tasks.allocate(chargeOrSpill(), wanted.bytes(), stream, tag);
    }

    private Charge chargeOrSpill() {
        tasks.graphs().refundReleased();
        try {
            return charge();
        } catch (OverBudget over) {
            if (tasks.graphs().wouldReuse(account, wanted)) {
                synchronized (Arbiter.LOCK) {
                    if (account.lacking(0) == null) {
                        return newCharge(Account.occupied(wanted.bytes()));
                    }
                }
            }
            return spill(over);
        }
    }

    /** Only takes the charge, for bytes that cannot be ones that a capture has freed. */
    Charge chargeForGrowth() {
        tasks.graphs().refundReleased();
        try {
            return charge();
        } catch (OverBudget over) {
            return spill(over);
        }
    }

    private Charge charge() {
        long bytes = Account.occupied(wanted.bytes());
        synchronized (Arbiter.LOCK) {
            Account full = account.lacking(bytes);
            if (full != null) {
                throw OverBudget.of(full, bytes);
            }
            return newCharge(bytes);
        }
    }

    private Charge newCharge(long bytes) {
        if (request != null) {
            request.requireWanted();
        }
        return Charge.forTry(account, bytes, holder);
    }

    private Charge spill(OverBudget first) {
        Account[] full = {first.account};
        Set<SpillHandler> unhelpful = new HashSet<>();
        SpillHandlers handlers = tasks.pool().handlers();
        // Stores come first, since they spill only what counts against the full budget.
        List<SpillHandler> listed = handlers.list().stream()
                .sorted(Comparator.comparing(handler -> !(handler instanceof BudgetSpiller))).toList();
        return handlers.spill(listed, handler -> needed -> ask(handler, full[0], needed, unhelpful), first, () -> {
            try {
                return charge();
            } catch (OverBudget again) {
                full[0] = again.account;
                throw again;
            }
        });
    }

    /**
     * Other handlers know nothing of budgets. One that frees nothing of this budget's is not asked again in this
     * try, which would empty other tenants' caches.
     */
    private boolean ask(SpillHandler handler, Account full, long neededBytes, Set<SpillHandler> unhelpful) {
        if (handler instanceof BudgetSpiller stores) {
            return stores.spill(full, neededBytes);
        }
        long before = refunds(full);
        if (unhelpful.contains(handler) || !handler.spill(neededBytes)) {
            return false;
        }
        boolean helped = refunds(full) != before;
        if (!helped) {
            unhelpful.add(handler);
        }
        return helped;
    }

    private static long refunds(Account account) {
        synchronized (Arbiter.LOCK) {
            return account.refunds();
        }
    }
}
