/** What the replay tool needs of a pool, and its users do not. */
@NullMarked
package io.lazyfree.internal.replaying;

import org.jspecify.annotations.NullMarked;
