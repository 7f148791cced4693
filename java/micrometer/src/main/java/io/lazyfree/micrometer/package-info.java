/** The counters of a pool or a cache as Micrometer's meters; see {@link io.lazyfree.micrometer.LazyFreeMetrics}. */
@NullMarked
package io.lazyfree.micrometer;

import org.jspecify.annotations.NullMarked;
