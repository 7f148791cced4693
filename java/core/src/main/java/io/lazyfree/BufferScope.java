package io.lazyfree;

import io.lazyfree.internal.buffers.Bridge;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Owns buffers, and closes them together.
 *
 * <pre>{@code
 * try (BufferScope scope = pool.scope()) {
 *     DeviceBuffer all = scope.buffer(4096);
 *     all.copyFrom(new float[1024]);
 *     return scope.keep(all.slice(1024, 256));
 * }
 * }</pre>
 *
 * <p>A slice belongs to the scope of the buffer that it is cut from. Any buffer may be closed early, and the
 * scope then forgets it. A scope is thread-safe.
 */
public final class BufferScope implements AutoCloseable {
    /** The list is not searched for buffers that have left while it is shorter than this. */
    private static final int FEW = 16;

    static {
        Bridge.install(new BufferBridge());
    }

    private final GpuStream stream;
    private final Bridge.ScopeOwner owner;
    /** The oldest first, with some that have been closed or kept. It is the lock too, and guards the members. */
    private final List<Member> members = new ArrayList<>();
    private final Reference<BufferScope> self = new WeakReference<>(this);
    private int nextSearch = FEW;
    private volatile boolean closed;

    /** Ties a buffer to its scope, so that neither a kept buffer nor a dropped scope stays reachable through it. */
    static final class Member {
        private final Reference<BufferScope> scope;
        /** Null once it has been kept. */
        private @Nullable DeviceBuffer buffer;

        private Member(Reference<BufferScope> scope, DeviceBuffer buffer) {
            this.scope = scope;
            this.buffer = buffer;
        }
    }

    BufferScope(GpuPool pool, GpuStream stream, Bridge.ScopeOwner owner) {
        pool.open();
        this.stream = Objects.requireNonNull(stream, "stream");
        this.owner = owner;
    }

    /**
     * Allocates a buffer on the scope's stream.
     *
     * @param bytes the size
     * @return a buffer, which the scope closes
     * @throws IllegalStateException if the scope is closed
     */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, stream);
    }

    /**
     * Allocates a buffer on any stream.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @return a buffer, which the scope closes
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return buffer(bytes, stream, AllocationTag.NONE);
    }

    /**
     * Allocates a buffer on any stream, with a tag.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @param tag who the buffer is for
     * @return a buffer, which the scope closes
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        if (closed) {
            throw closedScope();
        }
        return adopt(owner.allocate(bytes, stream, tag));
    }

    static @Nullable BufferScope of(DeviceBuffer buffer) {
        Member member = buffer.member;
        return member == null ? null : member.scope.get();
    }

    /** Takes in a new buffer, or closes it and throws if the scope has closed meanwhile. */
    DeviceBuffer adopt(DeviceBuffer buffer) {
        synchronized (members) {
            if (!closed) {
                if (members.size() >= nextSearch) {
                    members.removeIf(member -> member.buffer == null || !member.buffer.isOpen());
                    nextSearch = Math.max(FEW, 2 * members.size());
                }
                buffer.member = new Member(self, buffer);
                members.add(buffer.member);
                return buffer;
            }
        }
        buffer.close();
        throw closedScope();
    }

    /**
     * Takes a buffer out of the scope. Slices that were cut from it before stay in.
     *
     * @param buffer an open buffer of this scope
     * @return the same buffer, which the caller now closes
     * @throws IllegalArgumentException if it is not of this scope, or has been kept already
     * @throws IllegalStateException if it, or the scope, is closed
     */
    public DeviceBuffer keep(DeviceBuffer buffer) {
        synchronized (members) {
            Member member = buffer.member;
            if (closed) {
                throw closedScope();
            } else if (member == null || member.scope != self) {
                throw new IllegalArgumentException("the buffer is not of this scope, or has been kept already");
            } else if (!buffer.isOpen()) {
                throw Block.closed();
            }
            member.buffer = null;
            buffer.member = null;
        }
        owner.kept(buffer);
        return buffer;
    }

    private static IllegalStateException closedScope() {
        return new IllegalStateException("the scope is closed");
    }

    /** Closes the scope's buffers, the newest first. It does nothing the second time. */
    @Override
    public void close() {
        synchronized (members) {
            if (closed) {
                return;
            }
            closed = true;
        }
        // Nothing else changes the list or its members from here on.
        RuntimeException failure = null;
        try {
            while (!members.isEmpty()) {
                DeviceBuffer buffer = members.remove(members.size() - 1).buffer;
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
            owner.closed();
        }
        if (failure != null) {
            throw failure;
        }
    }
}
