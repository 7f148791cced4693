/** The agent that runs unmodified Apache SystemDS on lazyfree. */
@NullMarked
package io.lazyfree.systemds;

import org.jspecify.annotations.NullMarked;
