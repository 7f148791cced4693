package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;

/** The rollbacks and splits that tests ask a budget for. The arbiter's lock is held. */
final class Injection {
    private Injection() {}

    /** Throws an injected rollback, or returns whether the request gets an injected report. */
    static boolean failsNow(Request<?> request) {
        Task work = request.work();
        if (request.bytes == 0 || work == null || work.run == null || work.run.isSplitting) {
            return false;
        }
        for (Account at : request.task.account.withAncestors()) {
            if (at.injectedRetries > 0) {
                at.injectedRetries--;
                throw rollBack(work);
            }
        }
        for (Account at : request.task.account.withAncestors()) {
            if (at.injectedSplits > 0) {
                at.injectedSplits--;
                request.refusal = new NoRoom(request.wanted.bytes(), true);
                request.verdict = Request.Verdict.NO_ROOM;
                return true;
            }
        }
        return false;
    }

    static Rollback rollBack(Task work) {
        GivingWay.rollBack(work);
        Arbiter.settle();
        return new Rollback();
    }
}
