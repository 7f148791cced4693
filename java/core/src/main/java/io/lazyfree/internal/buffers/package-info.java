/** What other packages of this library may do with buffers, and its users may not. */
@NullMarked
package io.lazyfree.internal.buffers;

import org.jspecify.annotations.NullMarked;
