/** Compares SystemDS's results on the GPU with those on the CPU, cell by cell. */
@NullMarked
package io.lazyfree.suite;

import org.jspecify.annotations.NullMarked;
