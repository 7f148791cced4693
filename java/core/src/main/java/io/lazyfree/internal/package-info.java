/** Joins the public types to the layers below. No API: the module does not export it. */
@NullMarked
package io.lazyfree.internal;

import org.jspecify.annotations.NullMarked;
