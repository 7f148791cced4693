/** Finds, unpacks and loads the native library. No API: the module does not export it. */
@NullMarked
package io.lazyfree.internal.jni;

import org.jspecify.annotations.NullMarked;
