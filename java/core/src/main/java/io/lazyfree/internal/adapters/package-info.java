/** What the agents and the adapters for other libraries share. It is no API. */
@NullMarked
package io.lazyfree.internal.adapters;

import org.jspecify.annotations.NullMarked;
