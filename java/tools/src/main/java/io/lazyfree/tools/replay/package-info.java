/** Runs a trace through a pool, and searches for its smallest limit. No API. */
@NullMarked
package io.lazyfree.tools.replay;

import org.jspecify.annotations.NullMarked;
