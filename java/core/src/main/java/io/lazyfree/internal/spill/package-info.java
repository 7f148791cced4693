/** The tiers and files of spill stores, and the choice of victims. */
@NullMarked
package io.lazyfree.internal.spill;

import org.jspecify.annotations.NullMarked;
