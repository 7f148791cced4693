/** The names of a pool's options, for whatever reads them from text. No API: the module does not export it. */
@NullMarked
package io.lazyfree.internal.options;

import org.jspecify.annotations.NullMarked;
