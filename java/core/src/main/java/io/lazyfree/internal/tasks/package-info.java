/**
 * Accounts, wait queues, and the choice of who gives way.
 *
 * <p>A budget is charged before the pool is asked, so a request that need not wait takes the one lock once, and its
 * free once more. A {@code Request} that finds no room joins a {@code WaitQueue}, which the {@code Arbiter} moves. Its
 * timer also polls, since nothing reports a free from C or the end of a graph. {@code GivingWay} takes a snapshot of a
 * queue, and carries out what {@code Policy} chooses. Nothing reads a thread's state: a task waits only if a request of
 * its own does, or one further in on its thread's stack.
 */
@NullMarked
package io.lazyfree.internal.tasks;

import org.jspecify.annotations.NullMarked;
