/**
 * Lets more work share a pool than fits in it.
 *
 * <p>A {@link io.lazyfree.tasks.Budget} limits a tenant, and runs tasks that wait for memory instead of failing.
 * A {@link io.lazyfree.tasks.SpillStore} moves idle buffers to the host and to disk.
 */
@NullMarked
package io.lazyfree.tasks;

import org.jspecify.annotations.NullMarked;
