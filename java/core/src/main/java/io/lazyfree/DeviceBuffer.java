package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.Copies;
import io.lazyfree.internal.buffers.Copies.Element;
import io.lazyfree.internal.buffers.View;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;

/**
 * A block of a pool, or a {@linkplain #slice slice} of one, that is freed by closing it. The block is freed exactly
 * once, when the buffer and all its slices have been closed. {@link GpuPool#free} refuses to free it.
 *
 * <p>A buffer is thread-safe. Once it or its pool is closed, every method that needs its memory throws
 * {@link IllegalStateException}.
 *
 * <h2>Copies and fills</h2>
 *
 * <p>Copies and fills are ordered after the work queued on the buffer's {@linkplain #stream stream}, and after earlier
 * copies and fills of the same bytes. Methods that return a {@link Transfer} only queue the work. The others return
 * when the bytes have arrived. Array elements have the device's byte order, which is also the host's. A copy whose two
 * sides overlap is refused, even if one is a host view of the other.
 *
 * <p>A raw stream may have been destroyed, so if the buffer's stream is raw and the call does not name it, the call
 * waits for the whole device. {@linkplain GpuPool#register Register} the streams on which you use buffers.
 *
 * <p>A copy never pins a Java array, so it does not hold up the garbage collector. From 1 MiB, it goes through 16 MiB
 * of pinned staging memory. The pool keeps up to four such areas until it is closed, and does not count them against
 * its limit. From 3 MiB, up to 7 daemon threads help. They end after 10 s without work, and until then add about 0.3 s
 * to the JVM's exit.
 *
 * <h2>Leaks</h2>
 *
 * <p>If a buffer and all its open slices are garbage-collected without being closed, the pool logs the leak with the
 * buffer's tag, once for each block. The address may still be in use, so the block stays allocated unless
 * {@link GpuPoolBuilder#freeLeaks} is set.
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
     * Returns a buffer for a range of this one. The slice shares this buffer's bytes, stream and tag, and stays valid
     * when this buffer is closed.
     *
     * @param offset where the range starts, in bytes
     * @param length the size of the range in bytes
     * @return a slice that belongs to this buffer's scope; if there is no scope, the caller closes it
     * @throws IndexOutOfBoundsException if the range is not within this buffer
     */
    public DeviceBuffer slice(long offset, long length) {
        return new DeviceBuffer(view().slice(offset, length));
    }

    /**
     * Declares that the buffer is also used on another stream. When its block is freed, reuse also follows the work
     * queued on that stream by then. Unlike {@link GpuPool#useOn}, this works for a slice too.
     *
     * @param other a raw stream, or one that is registered with any pool of this GPU
     */
    public void useOn(GpuStream other) {
        view().useOn(other.ref());
    }

    /**
     * Gives the host direct access to pinned or managed memory. No stream orders the host's accesses, so first
     * {@linkplain Transfer#await wait} for the work that uses the same bytes.
     *
     * <p>A {@code ByteBuffer} cannot be closed. The view therefore stays usable, and its block stays allocated, until
     * the view and everything made from it have been garbage-collected, even after this buffer and its pool are closed.
     * The pool calls {@code System.gc()} when such blocks stand in the way of a request or a spill, when viewed blocks
     * pass 1 GiB, and each time that they double. So take views of long-lived buffers, and copy the others.
     *
     * <p>A device reset frees pinned and managed memory. Do not touch a view from before a reset.
     *
     * @return a direct buffer of the same bytes, in the device's byte order
     * @throws UnsupportedOperationException for device memory, or for a buffer of 2 GiB or more; take views of its
     *     slices
     * @throws GpuDriverException if the device has been reset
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
     * Same as {@link #fill(byte, GpuStream)}, on the buffer's own stream. If that stream is raw, or its registration
     * has been closed, the call waits for the whole device instead.
     */
    public Transfer fill(byte value) {
        return new Transfer(Copies.onOwnStream(view(), on -> Copies.fill(view(), value, on)));
    }

    /**
     * Queues a fill of every byte, and {@linkplain #useOn declares} the stream for this buffer. To fill a range, fill a
     * slice.
     *
     * @param value the byte
     * @param on a raw stream, or one that is registered with any pool of this GPU
     * @return the queued fill
     */
    public Transfer fill(byte value, GpuStream on) {
        return new Transfer(Copies.fill(view(), value, on.ref()));
    }

    /** Like {@link #copyFrom(DeviceBuffer, GpuStream)}, on the stream that {@link #fill(byte)} would use. */
    public Transfer copyFrom(DeviceBuffer source) {
        return new Transfer(Copies.onOwnStream(view(), on -> Copies.between(view(), source.view(), on)));
    }

    /**
     * Queues a copy of a whole buffer to the start of this one. To copy a range, copy slices.
     *
     * <p>The copy follows the work queued on the streams of both buffers. To overlap it with kernels, allocate both
     * buffers on the stream of the copy. That stream is {@linkplain #useOn declared} for both, so you may close either
     * at once.
     *
     * @param source device, pinned or managed memory, from any pool of this GPU
     * @param on a raw stream, or one that is registered with any pool of this GPU
     * @return the queued copy
     * @throws IndexOutOfBoundsException if the source does not fit
     * @throws IllegalArgumentException if the two ranges overlap, or are on different GPUs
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

    /** Like {@link #copyFrom(byte[])}. Each element becomes one byte, 0 or 1. */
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
     * Copies the remaining bytes of a heap or direct buffer, and advances its position. The bytes are copied as they
     * are, so write them in {@code ByteOrder.nativeOrder()}. The JDK itself copies a buffer of a
     * {@code java.lang.foreign} arena or of a mapped file, which is slower than {@link #copyFromAddress}.
     *
     * @param source the bytes
     * @param offset where in this buffer they go
     * @throws IndexOutOfBoundsException if they do not fit
     * @throws IllegalStateException if the source belongs to an arena that has been closed
     */
    public void copyFrom(ByteBuffer source, long offset) {
        Copies.byteBuffer(view(), offset, source, true);
    }

    /**
     * Fills the remaining bytes of a heap or direct buffer, and advances its position. The notes on
     * {@link #copyFrom(ByteBuffer, long)} apply here too.
     *
     * @param target where the bytes go
     * @param offset where in this buffer they come from
     * @throws IndexOutOfBoundsException if this buffer has too few
     * @throws IllegalStateException if the target belongs to an arena that has closed
     * @throws ReadOnlyBufferException if the target is read-only
     */
    public void copyTo(ByteBuffer target, long offset) {
        if (target.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        Copies.byteBuffer(view(), offset, target, false);
    }

    /**
     * Copies from native memory of any size, such as that of a {@code MemorySegment}, an {@code ArrowBuf} or a JavaCPP
     * pointer. An address that is not mapped is refused, but any mapped address is trusted.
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
     * Copies to native memory of any size. An address that is not mapped is refused, but any mapped address is trusted.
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
     * Closes this buffer. If no other buffer of the block is open, the block is freed on the stream of its allocation,
     * after any copy in progress has returned. Calling {@code close()} again, or after the pool is closed, does
     * nothing.
     *
     * <p>This call cannot tell whether a raw stream is being captured, since the stream may be gone. If a graph on such
     * a stream uses a buffer from before the capture, call {@link #useOn} in the capture.
     */
    @Override
    public void close() {
        view().close();
    }
}
