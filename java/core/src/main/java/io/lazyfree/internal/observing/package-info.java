/** The log, JMX, Flight Recorder and debug mode. No API: the module does not export it. */
@NullMarked
package io.lazyfree.internal.observing;

import org.jspecify.annotations.NullMarked;
