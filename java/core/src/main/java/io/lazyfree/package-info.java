/**
 * GPU memory that is kept and handed out again instead of going to {@code cudaFree}.
 *
 * <p>{@link io.lazyfree.GpuPool} allocates. {@link io.lazyfree.LazyFreeCache} only remembers freed
 * addresses by size, for an engine that allocates for itself.
 */
@NullMarked
package io.lazyfree;

import org.jspecify.annotations.NullMarked;
