/** Numbers, foreign text and progress, as the commands show them. No API. */
@NullMarked
package io.lazyfree.tools.text;

import org.jspecify.annotations.NullMarked;
