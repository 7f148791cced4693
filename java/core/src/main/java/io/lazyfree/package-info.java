/**
 * A pool of GPU memory, which reuses freed memory instead of returning it with {@code cudaFree}.
 *
 * <p>Start with {@link io.lazyfree.GpuPool}. An engine that allocates for itself can use
 * {@link io.lazyfree.LazyFreeCache} instead, which only remembers freed addresses by size.
 *
 * <h2>Terms</h2>
 * <ul>
 *   <li>A <em>block</em> is the memory of one allocation. It is <em>live</em> until it is freed.
 *   <li><em>Reserved</em> memory is all that a pool holds from the driver, apart from host pages. Reserved memory that
 *       is not live is <em>idle</em>.
 *   <li>A <em>page</em> is the unit, of 2 MiB or more, in which a pool takes memory from the driver. With the driver's
 *       virtual memory management (VMM), the pool can move an idle page to the address where it is needed.
 *   <li>A <em>segment</em> is one {@code cudaMalloc} allocation, which cannot move. A pool uses segments instead of
 *       pages on a GPU without VMM, for managed or pinned memory, and with
 *       {@link io.lazyfree.GpuPoolBuilder#plainSegments}.
 * </ul>
 *
 * <h2>Calls during a graph capture</h2>
 *
 * <p>You can allocate and free on a stream while it is being captured into a CUDA graph.
 * {@link io.lazyfree.CaptureScope} says what happens to those blocks. No call breaks a capture: a copy or a fill that
 * would do so is refused. CUDA forbids any use of the default stream while a blocking stream is being captured, so
 * calls that need the default stream are refused then.
 *
 * <p>As with any CUDA call, a call that uses a stream must not race with another thread that begins or ends a capture
 * on that stream. A capture scope rules such races out.
 *
 * <h2>Faults</h2>
 *
 * <p>A driver call that fails leaks nothing. After a kernel fault or a {@code cudaDeviceReset}, calls that need the
 * driver throw a {@linkplain io.lazyfree.GpuDriverException#isFatal fatal} exception, but freeing and closing still
 * return. Close a pool before you reset its device, because a reset must not race with a call or with the
 * {@linkplain io.lazyfree.GpuPoolBuilder#idleTimeout idle timeout}.
 */
@NullMarked
package io.lazyfree;

import org.jspecify.annotations.NullMarked;
