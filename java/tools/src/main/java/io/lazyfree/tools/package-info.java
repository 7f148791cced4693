/** The command line: a health check, and the replay of allocation traces. */
@NullMarked
package io.lazyfree.tools;

import org.jspecify.annotations.NullMarked;
