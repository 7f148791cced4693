package io.lazyfree.internal;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.spill.PoolStores;
import org.jspecify.annotations.Nullable;

/** What stands behind a public pool. The pool's own package says how a view and a scope appear in the API. */
public abstract class PoolParts {
    private final BufferPool buffers;
    private @Nullable PoolStores stores;

    protected PoolParts(BufferPool buffers) {
        this.buffers = buffers;
    }

    public final BufferPool buffers() {
        return buffers;
    }

    public final synchronized PoolStores stores() {
        if (stores == null) {
            stores = new PoolStores(buffers);
        }
        return stores;
    }

    /** Returns a {@code DeviceBuffer}. */
    public abstract Object wrap(View view);

    /** Returns a {@code BufferScope}. */
    public abstract Object wrap(Scope scope);
}
