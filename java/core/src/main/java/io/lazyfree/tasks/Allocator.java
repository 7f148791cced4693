package io.lazyfree.tasks;

import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.internal.spilling.Failure;
import io.lazyfree.internal.spilling.NoRoom;
import io.lazyfree.internal.spilling.Spilling;
import io.lazyfree.internal.spilling.Wanted;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Makes buffers that count against a budget: it charges first, so that no limit is passed even for a moment. */
final class Allocator {
    private final Arbiter arbiter;
    private final GpuPool pool;
    private final Spilling spilling;
    private final List<StoreHandler> stores = new CopyOnWriteArrayList<>();

    Allocator(Arbiter arbiter, GpuPool pool, Spilling spilling) {
        this.arbiter = arbiter;
        this.pool = pool;
        this.spilling = spilling;
    }

    void addStore(StoreHandler store) {
        stores.add(store);
    }

    void removeStore(StoreHandler store) {
        stores.remove(store);
    }

    BufferScope scopeFor(Attempt attempt) {
        return Bridge.get().scope(pool, GpuStream.DEFAULT, new Owner(attempt));
    }

    Wanted wanted(long bytes, GpuStream stream, AllocationTag tag) {
        return spilling.wanted(bytes, stream, tag);
    }

    /** Each call of the result is one try, which spills but does not wait, and may throw {@link NoRoom}. */
    Supplier<DeviceBuffer> tries(
            Account account, @Nullable Attempt holder, long bytes, GpuStream stream, AllocationTag tag) {
        return new Tries(account, holder, wanted(bytes, stream, tag), () -> pool.buffer(bytes, stream, tag));
    }

    private final class Tries implements Supplier<DeviceBuffer> {
        private final Account account;
        private final @Nullable Attempt holder;
        private final Wanted wanted;
        private final Supplier<DeviceBuffer> allocation;
        /** They had nothing of the budget's, so asking again would only empty other tenants' caches. */
        private boolean handlersFailed;

        Tries(Account account, @Nullable Attempt holder, Wanted wanted, Supplier<DeviceBuffer> allocation) {
            this.account = account;
            this.holder = holder;
            this.wanted = wanted;
            this.allocation = allocation;
        }

        @Override
        public DeviceBuffer get() {
            Charge charge = account.isRoot() ? null : chargeOrSpill();
            try {
                DeviceBuffer buffer = spilling.tryOnce(allocation);
                Bridge.get().watch(buffer, new Block(arbiter, charge));
                return buffer;
            } catch (Throwable e) {
                if (charge != null) {
                    arbiter.refund(charge, false);
                }
                throw e;
            }
        }

        private Charge chargeOrSpill() {
            while (true) {
                try {
                    return arbiter.charge(account, wanted.bytes(), holder);
                } catch (OverBudget over) {
                    if (over.neededBytes() == 0 || spilling.isInHandler()) {
                        throw over;
                    }
                    if (!spill(over)) {
                        // Another thread may have spilled what there was.
                        return arbiter.charge(account, wanted.bytes(), holder);
                    }
                }
            }
        }

        private boolean spill(OverBudget over) {
            try {
                return askStores(over) || askHandlers(over);
            } catch (RuntimeException e) {
                // The request ends here. If that is because one of a handler's own failed, that one counts.
                Failure failure = arbiter.explain(wanted, over, null, null, "");
                e.addSuppressed(Failure.reportIn(e) == null ? arbiter.fail(holder, failure) : failure.report());
                throw e;
            }
        }

        /** A store spills only what counts against the full budget. */
        private boolean askStores(OverBudget over) {
            for (StoreHandler store : stores) {
                if (store.spill(over.account, over.neededBytes())) {
                    spilling.countSpill();
                    return true;
                }
            }
            return false;
        }

        /** Other handlers know nothing of budgets, so they are asked only while it is seen to help. */
        private boolean askHandlers(OverBudget over) {
            long kept = over.account.kept();
            if (kept == 0 || handlersFailed) {
                return false;
            }
            handlersFailed = !spilling.askHandlers(
                    over, handler -> !(handler instanceof StoreHandler), () -> over.account.kept() < kept);
            return !handlersFailed;
        }
    }

    private final class Owner implements Bridge.ScopeOwner {
        private final Attempt attempt;

        Owner(Attempt attempt) {
            this.attempt = attempt;
        }

        @Override
        public DeviceBuffer allocate(long bytes, GpuStream stream, AllocationTag tag) {
            Account account = attempt.account;
            arbiter.requireOpen(account);
            return bytes <= 0 ? pool.buffer(bytes, stream, tag) : arbiter.obtain(
                    attempt, account, wanted(bytes, stream, tag), tries(account, attempt, bytes, stream, tag));
        }

        @Override
        public void kept(DeviceBuffer view) {
            Block block = Block.of(view);
            if (block != null && block.charge != null) {
                arbiter.handOver(block.charge, true);
            }
            if (attempt.effort != null) {
                attempt.kept.add(view);
            }
        }

        @Override
        public void closed() {
            // A run ends its own attempts, when it has dealt with the kept buffers too.
            if (attempt.effort == null) {
                arbiter.end(attempt);
            }
        }
    }
}
