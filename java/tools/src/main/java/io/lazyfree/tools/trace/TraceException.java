package io.lazyfree.tools.trace;

import java.io.IOException;

/** A trace cannot be read. The message is for the user: it has the file, the line if there is one, and the cause. */
final class TraceException extends IOException {
    private static final long serialVersionUID = 1L;

    TraceException(String file, String cause) {
        super(file + ": " + cause);
    }

    TraceException(String file, long line, String cause) {
        super(file + ", line " + line + ": " + cause);
    }
}
