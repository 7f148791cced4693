package io.lazyfree.tools.text;

import io.lazyfree.ByteSize;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.nio.file.NoSuchFileException;
import java.util.Locale;

/** Numbers and foreign text as they are shown, whatever the locale. */
public final class Text {
    private static final int LONGEST_QUOTE = 60;
    private static final long MIB = 1 << 20;

    private Text() {}

    public static String count(long number) {
        return String.format(Locale.ROOT, "%,d", number);
    }

    /** A count and its noun, which must take a plain "s". */
    public static String count(long number, String noun) {
        return count(number) + " " + noun + (number == 1 ? "" : "s");
    }

    public static String size(long bytes) {
        return ByteSize.format(bytes);
    }

    /** Never rounded, so that it can be typed back as an option. */
    public static String exactSize(long bytes) {
        String shown = size(bytes);
        if (!shown.contains(".")) {
            return shown;
        }
        return bytes % MIB == 0 ? bytes / MIB + " MiB" : bytes + " B";
    }

    /** Rounded down, so that only the whole is 100%. */
    public static String percent(long part, long whole) {
        return String.format(Locale.ROOT, "%.1f%%", whole == 0 ? 0 : Math.floor(1000.0 * part / whole) / 10);
    }

    public static String ratio(long part, long whole) {
        return String.format(Locale.ROOT, "%.2f", (double) part / whole);
    }

    public static String duration(long micros) {
        long seconds = micros / 1_000_000;
        return seconds >= 3600 ? count(seconds / 3600) + " h " + seconds / 60 % 60 + " min"
                : seconds >= 60 ? seconds / 60 + " min " + seconds % 60 + " s"
                : String.format(Locale.ROOT, "%.3f s", micros / 1e6);
    }

    /** Replaces what a terminal would obey instead of showing. */
    public static String printable(String text) {
        return text.replaceAll("[\\p{Cc}\\p{Cf}\\p{Zl}\\p{Zp}]", "?");
    }

    /** Why a file operation failed. Some exceptions give only the path as their message. */
    public static String reason(IOException e) {
        if (e instanceof NoSuchFileException) {
            return "no such file or directory";
        }
        if (e instanceof AccessDeniedException) {
            return "no permission";
        }
        return e instanceof FileSystemException known && known.getReason() != null
                ? known.getReason() : String.valueOf(e.getMessage());
    }

    public static String quote(String text) {
        String shown = text.length() > LONGEST_QUOTE ? text.substring(0, LONGEST_QUOTE) + "..." : text;
        return '"' + printable(shown) + '"';
    }
}
