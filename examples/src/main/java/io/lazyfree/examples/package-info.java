/** Complete programs that use lazyfree. */
@NullMarked
package io.lazyfree.examples;

import org.jspecify.annotations.NullMarked;
