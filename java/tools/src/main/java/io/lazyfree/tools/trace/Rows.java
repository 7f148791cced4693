package io.lazyfree.tools.trace;

import java.io.IOException;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Rows as they were recorded. Those of zero bytes, frees of unknown blocks and the like are the caller's to judge. */
interface Rows {
    /** The next row, or null at the end. What cannot be read is a {@link TraceException}. */
    @Nullable TraceRow next() throws IOException;

    /** What was passed over or assumed in the rows read so far, as sentences. */
    List<String> notes();
}
