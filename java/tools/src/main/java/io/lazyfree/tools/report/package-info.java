/** Shows what was found: as text, as JSON and as a page. No API. */
@NullMarked
package io.lazyfree.tools.report;

import org.jspecify.annotations.NullMarked;
