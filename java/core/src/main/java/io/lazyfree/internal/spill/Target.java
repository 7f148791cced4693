package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.Copies;
import io.lazyfree.internal.buffers.View;
import java.nio.ByteBuffer;

/** Where a range of a spillable buffer is copied to. It is filled to its size. */
public abstract class Target {
    private Target() {}

    abstract long size();

    /** Copies from a buffer of that size, on the device or in pinned memory, and waits. */
    abstract void copyFrom(View source);

    /** Copies a piece that was read from a file. */
    abstract void put(long offset, byte[] bytes, int index, int count);

    public static Target of(View buffer) {
        return new Target() {
            @Override
            long size() {
                return buffer.size();
            }

            @Override
            void copyFrom(View source) {
                Copies.onOwnStream(buffer, stream -> Copies.between(buffer, source, stream)).await();
            }

            @Override
            void put(long offset, byte[] bytes, int index, int count) {
                Copies.array(buffer, offset, bytes, Copies.Element.BYTE, index, count, true);
            }
        };
    }

    /** It fills the remaining bytes, and leaves the position alone. */
    public static Target of(ByteBuffer host) {
        ByteBuffer rest = host.slice();
        return new Target() {
            @Override
            long size() {
                return rest.capacity();
            }

            @Override
            void copyFrom(View source) {
                Copies.byteBuffer(source, 0, rest, false);
            }

            @Override
            void put(long offset, byte[] bytes, int index, int count) {
                rest.put((int) offset, bytes, index, count);
            }
        };
    }
}
