package io.lazyfree.internal.buffers;

import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Owns views, and closes them together. It is thread-safe. */
public final class Scope implements AutoCloseable {
    /** The list is not searched for buffers that have left while it is shorter than this. */
    private static final int FEW = 16;

    private final StreamRef stream;
    private final ScopeSource source;
    /** It guards the members and the requests. */
    private final AtomicBoolean locked = new AtomicBoolean();
    /** The oldest first, with some that have been closed or kept. */
    private final List<Member> members = new ArrayList<>();
    private final Reference<Scope> self = new WeakReference<>(this);
    /** The asynchronous requests that have not ended, by the futures that their callers have. Few scopes have any. */
    private @Nullable Map<CompletableFuture<?>, CompletableFuture<View>> pending;
    private int nextSearch = FEW;
    private volatile boolean closed;

    /** Ties a buffer to its scope, so that neither a kept buffer nor a dropped scope stays reachable through it. */
    static final class Member {
        private final Reference<Scope> scope;
        /** Null once it has been kept. */
        private @Nullable View buffer;

        private Member(Reference<Scope> scope, View buffer) {
            this.scope = scope;
            this.buffer = buffer;
        }

        private boolean hasLeft() {
            return buffer == null || !buffer.isOpen();
        }
    }

    public Scope(StreamRef stream, ScopeSource source) {
        this.stream = stream;
        this.source = source;
    }

    public StreamRef stream() {
        return stream;
    }

    public View buffer(long bytes, StreamRef on, Tag tag) {
        requireOpen();
        return adopt(source.allocate(bytes, on, tag));
    }

    public Growable growable(long maxBytes, StreamRef on, Tag tag) {
        requireOpen();
        Growable buffer = source.growable(maxBytes, on, tag);
        adopt(buffer.whole());
        return buffer;
    }

    public @Nullable View tryBuffer(long bytes) {
        requireOpen();
        View buffer = source.tryAllocate(bytes, stream);
        return buffer == null ? null : adopt(buffer);
    }

    /** However the result is completed or cancelled, the request ends, and a buffer that nobody gets is closed. */
    public <T> CompletableFuture<T> bufferAsync(long bytes, Function<View, T> wrap) {
        requireOpen();
        View buffer = null;
        NoRoom refusal = null;
        try {
            buffer = source.allocateIfClear(bytes, stream, Tag.NONE);
        } catch (NoRoom e) {
            refusal = e;
        } catch (RuntimeException e) {
            return CompletableFuture.failedFuture(e);
        }
        return buffer != null ? CompletableFuture.completedFuture(wrap.apply(adopt(buffer)))
                : follow(source.allocateAsync(bytes, stream, refusal), wrap);
    }

    private <T> CompletableFuture<T> follow(CompletableFuture<View> request, Function<View, T> wrap) {
        CompletableFuture<T> result = new CompletableFuture<>();
        if (!remember(result, request)) {
            result.cancel(false);
        }
        result.whenComplete((buffer, error) -> {
            request.cancel(false);
            forget(result);
        });
        request.whenComplete((buffer, error) -> {
            // A scope that has closed cancels the result itself.
            if (error == null && !(add(buffer) && result.complete(wrap.apply(buffer)))) {
                buffer.close();
            } else if (error != null && !closed) {
                result.completeExceptionally(error);
            }
        });
        return result;
    }

    /** Returns false if the scope has closed. */
    private boolean remember(CompletableFuture<?> result, CompletableFuture<View> request) {
        lock();
        try {
            if (!closed) {
                pending = pending == null ? new HashMap<>() : pending;
                pending.put(result, request);
            }
            return !closed;
        } finally {
            unlock();
        }
    }

    private void forget(CompletableFuture<?> result) {
        lock();
        try {
            if (pending != null) {
                pending.remove(result);
            }
        } finally {
            unlock();
        }
    }

    static @Nullable Scope of(View buffer) {
        Member member = buffer.member;
        return member == null ? null : member.scope.get();
    }

    /** Takes in a new buffer, or closes it and throws if the scope has closed meanwhile. */
    View adopt(View buffer) {
        if (!add(buffer)) {
            buffer.close();
            throw closedScope();
        }
        return buffer;
    }

    private boolean add(View buffer) {
        lock();
        try {
            if (closed) {
                return false;
            }
            buffer.member = new Member(self, buffer);
            int last = members.size() - 1;
            // Scratch is closed in the reverse order of its allocation, and so needs no search.
            if (last >= 0 && members.get(last).hasLeft()) {
                members.set(last, buffer.member);
                return true;
            }
            if (members.size() >= nextSearch) {
                members.removeIf(Member::hasLeft);
                nextSearch = Math.max(FEW, 2 * members.size());
            }
            members.add(buffer.member);
            return true;
        } finally {
            unlock();
        }
    }

    public void keep(View buffer) {
        lock();
        try {
            requireOpen();
            Member member = buffer.member;
            if (member == null || member.scope != self) {
                throw new IllegalArgumentException("the buffer is not of this scope, or has been kept already");
            } else if (!buffer.isOpen()) {
                throw Block.closed();
            }
            member.buffer = null;
            buffer.member = null;
        } finally {
            unlock();
        }
        source.kept(buffer);
    }

    /** It is held for a few instructions. A monitor takes a second atomic step, which is a tenth of a request. */
    private void lock() {
        while (!locked.compareAndSet(false, true)) {
            Thread.yield();
        }
    }

    private void unlock() {
        locked.setRelease(false);
    }

    private void requireOpen() {
        if (closed) {
            throw closedScope();
        }
    }

    public static IllegalStateException closedScope() {
        return new IllegalStateException("the scope is closed");
    }

    @Override
    public void close() {
        Map<CompletableFuture<?>, CompletableFuture<View>> requests;
        lock();
        try {
            if (closed) {
                return;
            }
            closed = true;
            requests = pending;
            pending = null;
        } finally {
            unlock();
        }
        if (requests == null) {
            closeMembers();
            return;
        }
        // The requests end first, or they would take what is freed. Their callbacks run last, since they may need it.
        try {
            requests.values().forEach(request -> request.cancel(false));
            closeMembers();
        } finally {
            requests.keySet().forEach(result -> result.cancel(false));
        }
    }

    /** Nothing else changes the list or its members once the scope has closed. */
    private void closeMembers() {
        RuntimeException failure = null;
        try {
            while (!members.isEmpty()) {
                View buffer = members.remove(members.size() - 1).buffer;
                try {
                    if (buffer != null) {
                        buffer.close();
                    }
                } catch (RuntimeException e) {
                    if (failure == null) {
                        failure = e;
                    } else if (failure != e) {
                        failure.addSuppressed(e);
                    }
                }
            }
        } finally {
            source.closed();
        }
        if (failure != null) {
            throw failure;
        }
    }
}
