/** What the JCuda add-on shares with the SystemDS agent. It is no API. */
@NullMarked
package io.lazyfree.jcuda.internal;

import org.jspecify.annotations.NullMarked;
