/** Blocks, views, scopes, copies, leak detection, and the asking of spill handlers. */
@NullMarked
package io.lazyfree.internal.buffers;

import org.jspecify.annotations.NullMarked;
