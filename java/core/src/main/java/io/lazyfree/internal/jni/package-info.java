/** The native methods, their handles, and the loading of the library. It is the lowest layer. */
@NullMarked
package io.lazyfree.internal.jni;

import org.jspecify.annotations.NullMarked;
