/** Checks the native library, the driver and the GPUs. No API. */
@NullMarked
package io.lazyfree.tools.doctor;

import org.jspecify.annotations.NullMarked;
