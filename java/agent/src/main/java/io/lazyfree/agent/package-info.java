/** The agent that puts every GPU library in a JVM on one pool for each GPU. */
@NullMarked
package io.lazyfree.agent;

import org.jspecify.annotations.NullMarked;
