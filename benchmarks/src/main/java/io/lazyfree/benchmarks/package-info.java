/** Benchmarks. benchmarks/README.md gives the method. */
@NullMarked
package io.lazyfree.benchmarks;

import org.jspecify.annotations.NullMarked;
