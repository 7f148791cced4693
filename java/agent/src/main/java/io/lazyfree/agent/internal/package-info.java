/** How the agent works. It is no API. */
@NullMarked
package io.lazyfree.agent.internal;

import org.jspecify.annotations.NullMarked;
