/** What the add-on shares with the agent. It is no API. */
@NullMarked
package io.lazyfree.onnxruntime.internal;

import org.jspecify.annotations.NullMarked;
