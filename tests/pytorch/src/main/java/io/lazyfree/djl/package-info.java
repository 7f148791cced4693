/** DJL on libtorch on lazyfree, on a real GPU. */
@NullMarked
package io.lazyfree.djl;

import org.jspecify.annotations.NullMarked;
