/**
 * The tiers and files of spill stores, and the choice of victims.
 *
 * <p>An entry can be moved only while the store's own view is its block's one share, and no graph holds the block. A
 * copy takes its share first and then checks that its view is still open, so either the store sees the copy or the copy
 * is refused. The files are native, since the JDK cannot punch a hole in a file, and an interrupt closes a channel.
 */
@NullMarked
package io.lazyfree.internal.spill;

import org.jspecify.annotations.NullMarked;
