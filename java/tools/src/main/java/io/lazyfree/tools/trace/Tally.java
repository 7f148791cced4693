package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import java.util.Optional;

/** Counts the lines of one kind, for a note. */
public final class Tally {
    private long first;
    private long count;

    public void add(long line) {
        first = count++ == 0 ? line : first;
    }

    public long count() {
        return count;
    }

    /** The sentence, with the count and the noun in place of its {@code %s}, unless there were none. */
    public Optional<String> note(String sentence, String noun) {
        return count == 0 ? Optional.empty()
                : Optional.of(sentence.formatted(Text.count(count, noun)) + " (first on line " + first + ").");
    }
}
