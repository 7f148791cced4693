package io.lazyfree.tools.trace;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** What became of each attempt that found no room. A thread's attempts in a row at one size are one request. */
public final class Failures {
    /** Of the failures that reached the caller, this many first ones are kept whole, and the last. */
    public static final int KEPT = 5;

    private static final Fate[] FATES = Fate.values();

    public enum Fate {
        /** Another attempt followed, or the job did without and told no caller. */
        TRIED,
        /** The next attempt was served, after a spill, a wait or a free. */
        RESCUED,
        /** The pool had no room, and the caller was told. */
        REAL,
        /** The caller was told, but the cause was a test, a budget or a wait for a turn. */
        NOT_THE_POOLS
    }

    /** How a trace shows that a failure reached the caller. */
    public enum Evidence {
        /** It does not. One is taken to have, unless the next thing that its thread got was that size. */
        INFERRED,
        /** By a mark. */
        MARKED,
        /** It holds no others. */
        ALL
    }

    /** An attempt that found no room. Only a marked one has an account. */
    public record Failure(Step step, long thread, @Nullable Account account) {
        public Account.@Nullable State state() {
            return account == null ? null : account.state();
        }
    }

    /** Two bits for each attempt. */
    private final BitSet fates = new BitSet();
    private final Map<Long, Failure> openByThread = new HashMap<>();
    private final List<Failure> kept = new ArrayList<>();
    private Evidence evidence = Evidence.INFERRED;
    private int attempts;
    private long rescued;
    private long abandoned;
    private long real;
    private long notThePools;

    void rely(Evidence on) {
        evidence = on;
    }

    /** Takes a step whose slot is {@link #attempts}. */
    void attempted(long thread, Step step) {
        attempts++;
        Failure attempt = new Failure(step, thread, null);
        if (evidence == Evidence.ALL) {
            reachedCaller(attempt);
            return;
        }
        Failure before = openByThread.put(thread, attempt);
        if (before != null && before.step().size() != step.size()) {
            gaveUp(before);
        }
    }

    void served(long thread, long size) {
        Failure open = openByThread.isEmpty() ? null : openByThread.get(thread);
        if (open != null && open.step().size() == size) {
            rescued++;
            settle(openByThread.remove(thread), Fate.RESCUED);
        } else if (open != null && evidence == Evidence.INFERRED) {
            gaveUp(openByThread.remove(thread));
        }
    }

    boolean isOpen(long thread, long size) {
        return openByThread.containsKey(thread) && openByThread.get(thread).step().size() == size;
    }

    /** The thread's open request has reached the caller. */
    void marked(long thread, Account account) {
        reachedCaller(new Failure(openByThread.remove(thread).step(), thread, account));
    }

    void finish() {
        openByThread.values().forEach(this::gaveUp);
        openByThread.clear();
    }

    private void gaveUp(Failure last) {
        if (evidence == Evidence.INFERRED) {
            reachedCaller(last);
        } else {
            abandoned++;
        }
    }

    private void reachedCaller(Failure failure) {
        Account account = failure.account();
        if (account == null || account.budget() == null && !account.isInjected() && failure.step().size() > 0) {
            real++;
            settle(failure, Fate.REAL);
        } else {
            notThePools++;
            settle(failure, Fate.NOT_THE_POOLS);
        }
        kept.add(failure);
        kept.sort(Comparator.comparingInt(each -> each.step().slot()));
        if (kept.size() > KEPT + 1) {
            kept.remove(KEPT);
        }
    }

    private void settle(Failure failure, Fate fate) {
        fates.set(2 * failure.step().slot(), fate.ordinal() % 2 == 1);
        fates.set(2 * failure.step().slot() + 1, fate.ordinal() / 2 == 1);
    }

    public Fate fate(Step failure) {
        return FATES[(fates.get(2 * failure.slot()) ? 1 : 0) + (fates.get(2 * failure.slot() + 1) ? 2 : 0)];
    }

    public Evidence evidence() {
        return evidence;
    }

    public int attempts() {
        return attempts;
    }

    /** The requests that were served in the end. */
    public long rescued() {
        return rescued;
    }

    /** The requests that were not served, and of which no caller was told. */
    public long abandoned() {
        return abandoned;
    }

    /** The requests whose fate is {@link Fate#REAL}. */
    public long real() {
        return real;
    }

    public long reachedCaller() {
        return real + notThePools;
    }

    /** The first few that reached the caller, and the last, in order. */
    public List<Failure> kept() {
        return List.copyOf(kept);
    }

    /** The states of the kept failures that are {@link Fate#REAL}. */
    public List<Account.State> realStates() {
        return kept.stream().filter(failure -> fate(failure.step()) == Fate.REAL).map(Failure::state)
                .filter(Objects::nonNull).toList();
    }

    /** The kept failure at a step, or null. */
    public @Nullable Failure keptAt(Step step) {
        return kept.stream().filter(failure -> failure.step().equals(step)).findAny().orElse(null);
    }
}
