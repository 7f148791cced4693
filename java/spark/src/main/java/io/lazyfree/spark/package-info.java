/**
 * A pool on each GPU that Spark assigns to an executor.
 *
 * <p>Name {@link io.lazyfree.spark.LazyFreePlugin} in {@code spark.plugins}, and allocate in a task
 * through {@link io.lazyfree.spark.TaskScope#current()}.
 */
@NullMarked
package io.lazyfree.spark;

import org.jspecify.annotations.NullMarked;
