package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.Copies;
import io.lazyfree.internal.buffers.Copies.Element;
import io.lazyfree.internal.buffers.View;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;

/**
 * A block, or a {@linkplain #slice slice} of one. The block is freed exactly once, when the last of them closes, and
 * no stale {@link GpuPool#free} can free it.
 *
 * <p>Copies and fills follow the work queued on the buffer's {@linkplain #stream stream}, and earlier copies and
 * fills of the same bytes. Those that return a {@link Transfer} are only queued, and the others return when the
 * bytes have arrived. Elements have the device's byte order, which is the host's.
 *
 * <p>It is thread-safe. Once it or its pool is closed, whatever needs its memory throws
 * {@link IllegalStateException}. A buffer that is collected without being closed is reported with its tag. Its
 * address may still be in use, so it stays allocated unless {@link GpuPoolBuilder#freeLeaks} is set.
 */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class DeviceBuffer extends Facade<View> implements AutoCloseable {
    DeviceBuffer(View view) {
        super(view);
    }

    View view() {
        return Facades.unwrap(this);
    }

    /**
     * {@return the device address, or 0 for an empty buffer}
     *
     * @throws IllegalStateException if the buffer or its pool is closed
     */
    public long address() {
        return view().address();
    }

    /** {@return the size in bytes} */
    public long size() {
        return view().size();
    }

    /** {@return the stream on which the buffer can be used without being declared} */
    public GpuStream stream() {
        return GpuStream.of(view().stream());
    }

    /** {@return the block's tag, which is named {@code untagged} if it was given none} */
    public AllocationTag tag() {
        return AllocationTag.of(view().tag());
    }

    /**
     * Makes a buffer of a part of this one. It shares the bytes, and stays valid when this one is closed.
     *
     * @param offset where it starts, in bytes
     * @param length its size in bytes
     * @return a buffer that belongs to this one's scope, if that has one, and that the caller closes otherwise
     * @throws IndexOutOfBoundsException if the range is not within this buffer
     */
    public DeviceBuffer slice(long offset, long length) {
        return new DeviceBuffer(view().slice(offset, length));
    }

    /**
     * Declares that the buffer is also used on another stream. The reuse of its block will wait for the work queued
     * there by the time that it is freed.
     *
     * @param other a raw stream, or one that is registered with any pool of this GPU
     */
    public void useOn(GpuStream other) {
        view().useOn(other.ref());
    }

    /**
     * Gives the host direct access to pinned or managed memory. No stream orders the host, so
     * {@linkplain Transfer#await wait} for the work that uses the same bytes.
     *
     * <p>A {@code ByteBuffer} cannot be taken back. So the block is freed only once the view, and whatever was made
     * from it, has been collected too, and the view stays usable until then. Take views of buffers that you keep.
     *
     * @return a direct buffer of the same bytes, in the device's byte order
     * @throws UnsupportedOperationException for device memory, or for 2 GiB or more, which take a view for each slice
     * @throws GpuDriverException if the device has been reset, which frees such memory
     */
    public ByteBuffer hostView() {
        long size = size();
        if (size > Integer.MAX_VALUE) {
            throw new UnsupportedOperationException(
                    "a ByteBuffer holds less than 2 GiB, and the buffer has " + size + " bytes; take views of slices");
        }
        return view().hostView();
    }

    /**
     * Like {@link #fill(byte, GpuStream)}, on the buffer's own stream. If that is not registered it may be gone, so
     * the call waits for the whole device instead.
     */
    public Transfer fill(byte value) {
        return new Transfer(Copies.onOwnStream(view(), on -> Copies.fill(view(), value, on)));
    }

    /**
     * Queues the setting of every byte, and declares the stream for the buffer. For a range, fill a slice.
     *
     * @param value the byte
     * @param on a raw stream, or one that is registered with any pool of this GPU
     * @return what to wait for
     */
    public Transfer fill(byte value, GpuStream on) {
        return new Transfer(Copies.fill(view(), value, on.ref()));
    }

    /** Like {@link #copyFrom(DeviceBuffer, GpuStream)}, on the stream that {@link #fill(byte)} would use. */
    public Transfer copyFrom(DeviceBuffer source) {
        return new Transfer(Copies.onOwnStream(view(), on -> Copies.between(view(), source.view(), on)));
    }

    /**
     * Queues a copy of a whole buffer to the start of this one, behind the work queued on the streams of both. It
     * declares its stream for both, so either may be closed at once. For ranges, copy slices.
     *
     * @param source device, pinned or managed memory, from any pool of this GPU
     * @param on a raw stream, or one that is registered with any pool of this GPU
     * @return what to wait for
     * @throws IndexOutOfBoundsException if the source does not fit
     * @throws IllegalArgumentException if the bytes read and those written overlap, or are on different GPUs
     */
    public Transfer copyFrom(DeviceBuffer source, GpuStream on) {
        return new Transfer(Copies.between(view(), source.view(), on.ref()));
    }

    /**
     * Copies a whole array to the start of the buffer.
     *
     * @param source the bytes
     * @throws IndexOutOfBoundsException if they do not fit
     */
    public void copyFrom(byte[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /**
     * Copies a range of an array into the buffer.
     *
     * @param source the array
     * @param index its first element to copy
     * @param count how many elements
     * @param offset where in this buffer they go, in bytes
     * @throws IndexOutOfBoundsException if the range is not within the array, or does not fit
     */
    public void copyFrom(byte[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.BYTE, index, count, true);
    }

    /**
     * Fills a whole array from the start of the buffer.
     *
     * @param target where the bytes go
     * @throws IndexOutOfBoundsException if this buffer has too few
     */
    public void copyTo(byte[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /**
     * Fills a range of an array from the buffer.
     *
     * @param target the array
     * @param index its first element to fill
     * @param count how many elements
     * @param offset where in this buffer they come from, in bytes
     * @throws IndexOutOfBoundsException if the range is not within the array, or this buffer has too few
     */
    public void copyTo(byte[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.BYTE, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}, with a byte of 0 or 1 for each. */
    public void copyFrom(boolean[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(boolean[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.BOOLEAN, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. Any byte but 0 is true. */
    public void copyTo(boolean[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(boolean[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.BOOLEAN, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}. */
    public void copyFrom(short[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(short[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.SHORT, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. */
    public void copyTo(short[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(short[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.SHORT, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}. */
    public void copyFrom(char[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(char[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.CHAR, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. */
    public void copyTo(char[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(char[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.CHAR, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}. */
    public void copyFrom(int[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(int[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.INT, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. */
    public void copyTo(int[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(int[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.INT, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}. */
    public void copyFrom(long[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(long[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.LONG, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. */
    public void copyTo(long[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(long[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.LONG, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}. */
    public void copyFrom(float[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(float[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.FLOAT, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. */
    public void copyTo(float[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(float[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.FLOAT, index, count, false);
    }

    /** Like {@link #copyFrom(byte[])}. */
    public void copyFrom(double[] source) {
        copyFrom(source, 0, source.length, 0);
    }

    /** Like {@link #copyFrom(byte[], int, int, long)}. */
    public void copyFrom(double[] source, int index, int count, long offset) {
        Copies.array(view(), offset, source, Element.DOUBLE, index, count, true);
    }

    /** Like {@link #copyTo(byte[])}. */
    public void copyTo(double[] target) {
        copyTo(target, 0, target.length, 0);
    }

    /** Like {@link #copyTo(byte[], int, int, long)}. */
    public void copyTo(double[] target, int index, int count, long offset) {
        Copies.array(view(), offset, target, Element.DOUBLE, index, count, false);
    }

    /**
     * Copies the remaining bytes of a heap or direct buffer as they are, whatever its byte order, and advances its
     * position.
     *
     * @param source the bytes
     * @param offset where in this buffer they go
     * @throws IndexOutOfBoundsException if they do not fit
     * @throws IllegalStateException if they belong to an arena that has closed
     */
    public void copyFrom(ByteBuffer source, long offset) {
        Copies.byteBuffer(view(), offset, source, true);
    }

    /**
     * Fills the remaining bytes of a heap or direct buffer, and advances its position.
     *
     * @param target where the bytes go
     * @param offset where in this buffer they come from
     * @throws IndexOutOfBoundsException if this buffer has too few
     * @throws IllegalStateException if the target belongs to an arena that has closed
     */
    public void copyTo(ByteBuffer target, long offset) {
        if (target.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        Copies.byteBuffer(view(), offset, target, false);
    }

    /**
     * Copies from native memory, such as that of a {@code MemorySegment}, an {@code ArrowBuf} or a JavaCPP pointer.
     *
     * @param source the host address of memory that the caller keeps allocated during the call
     * @param bytes how many
     * @param offset where in this buffer they go
     * @throws IndexOutOfBoundsException if they do not fit
     * @throws IllegalArgumentException if the process cannot read all of them
     */
    public void copyFromAddress(long source, long bytes, long offset) {
        Copies.address(view(), offset, source, bytes, true);
    }

    /**
     * Copies to native memory.
     *
     * @param target the host address of memory that the caller owns, and keeps allocated during the call
     * @param bytes how many
     * @param offset where in this buffer they come from
     * @throws IndexOutOfBoundsException if this buffer has too few
     * @throws IllegalArgumentException if the process cannot write all of them
     */
    public void copyToAddress(long target, long bytes, long offset) {
        Copies.address(view(), offset, target, bytes, false);
    }

    /**
     * Ends the use of this buffer. With the block's last one, it frees the block on the stream of its allocation, or
     * leaves that to a copy that is in progress. Calling it again does nothing, nor once the pool is closed.
     */
    @Override
    public void close() {
        view().close();
    }
}
