/** The log, JMX, Flight Recorder and debug mode. No API: the module does not export it. */
@NullMarked
package io.lazyfree.internal.observe;

import org.jspecify.annotations.NullMarked;
