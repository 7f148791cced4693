package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import java.io.IOException;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** A comment that begins with {@code #lazyfree}. Its methods throw {@link IllegalArgumentException} with the cause. */
record Mark(long line, String kind, List<String> words) {
    /** Users' text is percent-encoded, so a separator or a quote is a spreadsheet's, and ends the comment. */
    private static final Pattern MARK = Pattern.compile("#lazyfree\\h+([^,;\t|\"\\\\]+)");

    /** Above what a recording keeps of a name. */
    private static final int LONGEST_NAME = 200;

    interface Listener {
        void take(Mark mark) throws IOException;
    }

    static @Nullable Mark in(Lines.Line line) {
        Matcher mark = MARK.matcher(line.text());
        if (!mark.find()) {
            return null;
        }
        List<String> words = List.of(TraceCells.clean(mark.group(1)).split("\\h+"));
        return new Mark(line.number(), words.get(0).toLowerCase(Locale.ROOT), words.subList(1, words.size()));
    }

    static String decode(String word) {
        try {
            return URLDecoder.decode(word, StandardCharsets.UTF_8);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(Text.quote(word) + " is not percent-encoded text", e);
        }
    }

    /** Thousands of tags are kept, and each is shown many times. */
    static String shorten(String name) {
        return name.length() <= LONGEST_NAME || name.codePointCount(0, name.length()) <= LONGEST_NAME
                ? name : name.substring(0, name.offsetByCodePoints(0, LONGEST_NAME));
    }

    /** A size, a count or a time. One beyond 63 bits counts as the most that there can be. */
    static long amount(String name, String word) {
        long bits = TraceCells.handle(name, word, ',');
        return bits < 0 ? Long.MAX_VALUE : bits;
    }

    String word(int index) {
        if (index >= words.size()) {
            throw new IllegalArgumentException("it lacks a number");
        }
        return words.get(index);
    }

    /** The words of the form {@code key=value}, decoded. */
    Map<String, String> values() {
        Map<String, String> values = new LinkedHashMap<>();
        words.stream().map(word -> word.split("=", 2)).filter(pair -> pair.length == 2)
                .forEach(pair -> values.put(pair[0], shorten(decode(pair[1]))));
        return values;
    }

    String text(String key) {
        String value = values().get(key);
        if (value == null) {
            throw new IllegalArgumentException("it lacks " + key + "=");
        }
        return value;
    }

    long amount(String key) {
        return amount(key, text(key));
    }

    long handle(String key) {
        return TraceCells.handle(key, text(key), ',');
    }
}
