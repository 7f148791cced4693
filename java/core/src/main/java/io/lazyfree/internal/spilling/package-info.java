/** What a pool and its tasks know of each other. No API: the module does not export it. */
@NullMarked
package io.lazyfree.internal.spilling;

import org.jspecify.annotations.NullMarked;
