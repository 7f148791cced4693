/** Makes libtorch allocate from lazyfree. See {@link io.lazyfree.pytorch.LazyFreeTorch}. */
@NullMarked
package io.lazyfree.pytorch;

import org.jspecify.annotations.NullMarked;
