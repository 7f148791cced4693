/** Accounts, wait queues, and the choice of who gives way. */
@NullMarked
package io.lazyfree.internal.tasks;

import org.jspecify.annotations.NullMarked;
