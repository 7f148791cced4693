package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.NativeTransfers;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.util.Objects;
import java.util.function.Function;

/**
 * The copies and fills of buffers. Each checks its ranges, takes a share in its blocks so that a racing
 * close cannot free them, and follows the earlier transfers of the same bytes.
 */
public final class Copies {
    private Copies() {}

    /** The types of array, with JNI's letters for them. */
    public enum Element {
        BOOLEAN('Z', 1), BYTE('B', 1), SHORT('S', 2), CHAR('C', 2), INT('I', 4), FLOAT('F', 4), LONG('J', 8),
        DOUBLE('D', 8);

        private final char letter;
        private final long bytes;

        Element(char letter, long bytes) {
            this.letter = letter;
            this.bytes = bytes;
        }
    }

    public static void array(View buffer, long offset, Object array, Element element, int index, int count,
            boolean toDevice) {
        Objects.checkFromIndexSize(index, count, Array.getLength(array));
        begin(buffer, offset, count * element.bytes, toDevice);
        try {
            buffer.pool.transfers().copyArray(buffer, offset, array, element.letter, index, count, toDevice);
        } finally {
            buffer.unpin();
        }
    }

    public static void byteBuffer(View buffer, long offset, ByteBuffer host, boolean toDevice) {
        int position = host.position();
        int length = Math.max(0, host.limit() - position);
        if (host.hasArray()) {
            array(buffer, offset, host.array(), Element.BYTE, host.arrayOffset() + position, length, toDevice);
        } else {
            begin(buffer, offset, length, toDevice);
            try {
                buffer.pool.transfers().copyBuffer(buffer, offset, host, position, length, toDevice);
            } finally {
                buffer.unpin();
            }
        }
        host.position(position + length);
    }

    public static void address(View buffer, long offset, long host, long length, boolean toDevice) {
        begin(buffer, offset, length, toDevice);
        try {
            buffer.pool.transfers().copyAddress(buffer, offset, host, length, toDevice);
        } finally {
            buffer.unpin();
        }
    }

    /** Leaves the buffer pinned, unless it throws. */
    private static void begin(View buffer, long offset, long length, boolean writes) {
        requireRange(buffer, offset, length);
        requireWritable(buffer, writes);
        buffer.pin();
        try {
            buffer.block.awaitTransfers(buffer.offset() + offset, length, writes);
        } catch (RuntimeException | Error e) {
            buffer.unpin();
            throw e;
        }
    }

    private static void requireWritable(View buffer, boolean writes) {
        if (writes && buffer.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
    }

    static void requireRange(View buffer, long offset, long length) {
        requireRange(buffer.size(), offset, length);
    }

    public static void requireRange(long size, long offset, long length) {
        if ((offset | length) < 0 || length > size - offset) {
            throw new IndexOutOfBoundsException(
                    length + " bytes at offset " + offset + " do not fit in a buffer of " + size + " bytes");
        }
    }

    /** Queues a transfer on the target's stream. If that may be gone, it waits for the whole device instead. */
    public static QueuedTransfer onOwnStream(View target, Function<StreamRef, QueuedTransfer> queue) {
        StreamRef stream = target.stream();
        if (stream.exists()) {
            try {
                return queue.apply(stream);
            } catch (IllegalStateException e) {
                // Another thread may have ended the registration meanwhile.
                if (!stream.endsClosed()) {
                    throw e;
                }
            }
        }
        QueuedTransfer transfer = queue.apply(StreamRef.DEFAULT);
        transfer.await();
        return transfer;
    }

    public static QueuedTransfer fill(View target, byte value, StreamRef stream) {
        requireWritable(target, true);
        target.pin();
        try {
            target.block.pending().precede(target.offset(), target.size(), true, stream);
            NativeTransfers own = target.pool.transfers();
            QueuedTransfer transfer =
                    new QueuedTransfer(own, own.queueFill(stream.transfersOr(own), stream.token, target, value));
            target.block.pending().add(target.offset(), target.size(), true, transfer);
            return transfer;
        } finally {
            target.unpin();
        }
    }

    public static QueuedTransfer between(View target, View source, StreamRef stream) {
        long length = source.size();
        requireRange(target, 0, length);
        requireWritable(target, true);
        target.pin();
        try {
            source.pin();
            try {
                target.block.pending().precede(target.offset(), length, true, stream);
                source.block.pending().precede(source.offset(), length, false, stream);
                NativeTransfers own = target.pool.transfers();
                QueuedTransfer transfer =
                        new QueuedTransfer(own, own.queueCopy(stream.transfersOr(own), stream.token, target, source));
                target.block.pending().add(target.offset(), length, true, transfer);
                source.block.pending().add(source.offset(), length, false, transfer);
                return transfer;
            } finally {
                source.unpin();
            }
        } finally {
            target.unpin();
        }
    }
}
