package io.lazyfree;

import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.util.Objects;

/**
 * The copies and fills of {@link DeviceBuffer}. Each checks its ranges, takes a share in its blocks so that a racing
 * close cannot free them, and follows the earlier transfers of the same bytes.
 */
final class Copies {
    private Copies() {}

    /** The types of array, with JNI's letters for them. */
    enum Element {
        BOOLEAN('Z', 1), BYTE('B', 1), SHORT('S', 2), CHAR('C', 2), INT('I', 4), FLOAT('F', 4), LONG('J', 8),
        DOUBLE('D', 8);

        final char letter;
        private final long bytes;

        Element(char letter, long bytes) {
            this.letter = letter;
            this.bytes = bytes;
        }
    }

    static void array(DeviceBuffer buffer, long offset, Object array, Element element, int index, int count,
            boolean toDevice) {
        Objects.checkFromIndexSize(index, count, Array.getLength(array));
        begin(buffer, offset, count * element.bytes, toDevice);
        try {
            buffer.pool.transfers().copyArray(buffer, offset, array, element.letter, index, count, toDevice);
        } finally {
            buffer.unpin();
        }
    }

    static void byteBuffer(DeviceBuffer buffer, long offset, ByteBuffer host, boolean toDevice) {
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

    static void address(DeviceBuffer buffer, long offset, long host, long length, boolean toDevice) {
        begin(buffer, offset, length, toDevice);
        try {
            buffer.pool.transfers().copyAddress(buffer, offset, host, length, toDevice);
        } finally {
            buffer.unpin();
        }
    }

    /** Leaves the buffer pinned, unless it throws. */
    private static void begin(DeviceBuffer buffer, long offset, long length, boolean writes) {
        requireRange(buffer, offset, length);
        buffer.pin();
        try {
            buffer.block.awaitTransfers(buffer.offset() + offset, length, writes);
        } catch (RuntimeException | Error e) {
            buffer.unpin();
            throw e;
        }
    }

    static void requireRange(DeviceBuffer buffer, long offset, long length) {
        if ((offset | length) < 0 || length > buffer.size() - offset) {
            throw new IndexOutOfBoundsException(
                    length + " bytes at offset " + offset + " do not fit in a buffer of " + buffer.size() + " bytes");
        }
    }

    static Transfer fill(DeviceBuffer target, byte value, GpuStream stream) {
        target.pin();
        try {
            target.block.pending().precede(target.offset(), target.size(), true, stream);
            Transfer transfer = target.pool.transfers().queueFill(target, value, stream);
            target.block.pending().add(target.offset(), target.size(), true, transfer);
            return transfer;
        } finally {
            target.unpin();
        }
    }

    static Transfer between(DeviceBuffer target, DeviceBuffer source, GpuStream stream) {
        long length = source.size();
        requireRange(target, 0, length);
        target.pin();
        try {
            source.pin();
            try {
                target.block.pending().precede(target.offset(), length, true, stream);
                source.block.pending().precede(source.offset(), length, false, stream);
                Transfer transfer = target.pool.transfers().queueCopy(target, source, stream);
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

    static void followUses(DeviceBuffer buffer, long stream) {
        buffer.pin();
        try {
            buffer.pool.transfers().followUses(buffer.block.address, stream);
        } finally {
            buffer.unpin();
        }
    }
}
