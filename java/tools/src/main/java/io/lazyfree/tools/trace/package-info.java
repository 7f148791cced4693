/** Reads an allocation trace, and turns it into steps that make sense. No API. */
@NullMarked
package io.lazyfree.tools.trace;

import org.jspecify.annotations.NullMarked;
