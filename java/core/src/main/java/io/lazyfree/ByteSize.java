package io.lazyfree;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Parses and formats sizes in bytes. As in the JVM's own flags, every unit is a power of 1,024. */
public final class ByteSize {
    private static final String PREFIXES = "KMGTPE";
    private static final Pattern SIZE =
            Pattern.compile("(\\d{1,19}(?:\\.\\d{1,19})?|\\.\\d{1,19})\\s*(?:([KMGTP])(?:I?B|I)?|B|BYTES?)?");

    private ByteSize() {}

    /**
     * Reads a size such as {@code 8g}, {@code 8 GiB}, {@code 512MB}, {@code 1.5G} or {@code 4096}.
     *
     * @param text a number, with or without a unit in any letter case
     * @return the bytes, rounded down
     * @throws IllegalArgumentException if the text is not a size
     */
    public static long parse(String text) {
        Matcher size = SIZE.matcher(text.strip().toUpperCase(Locale.ROOT));
        if (!size.matches() || size.group(2) == null && size.group(1).contains(".")) {
            throw new IllegalArgumentException(
                    "\"" + text + "\" is not a size: write it like 8g, 1.5 GiB, 512MB or 4096");
        }
        int power = size.group(2) == null ? 0 : PREFIXES.indexOf(size.group(2)) + 1;
        BigDecimal bytes = new BigDecimal(size.group(1)).multiply(BigDecimal.valueOf(1L << 10 * power));
        try {
            return bytes.setScale(0, RoundingMode.DOWN).longValueExact();
        } catch (ArithmeticException e) {
            throw new IllegalArgumentException("\"" + text + "\" is too large: a size is below 8 EiB", e);
        }
    }

    /**
     * Shows a size in the largest unit that it fills, such as {@code 208 MiB} or {@code 1.50 GiB}.
     *
     * @param bytes the size
     * @return the text
     */
    public static String format(long bytes) {
        if (bytes < 1024) {
            return bytes + " B";
        }
        int power = (63 - Long.numberOfLeadingZeros(bytes)) / 10;
        long unit = 1L << 10 * power;
        String number = bytes % unit == 0
                ? Long.toString(bytes / unit) : String.format(Locale.ROOT, "%.2f", (double) bytes / unit);
        return number + " " + PREFIXES.charAt(power - 1) + "iB";
    }
}
