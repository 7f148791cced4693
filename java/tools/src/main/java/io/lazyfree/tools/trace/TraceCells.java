package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Reads single cells of a trace. Each method throws {@link IllegalArgumentException} with the cause. */
final class TraceCells {
    /** The capacity of the largest simulated device, and so more than any pool can have served. */
    static final long LARGEST_BLOCK = 1L << 46;

    private static final int SAFE_DIGITS = 18;
    /** Converting digits takes quadratic time. */
    private static final int LONGEST_NUMBER = 1000;
    private static final Pattern WHOLE = Pattern.compile("\\+?(\\d+)(?:[.,](0+))?");
    private static final Pattern GROUPED =
            Pattern.compile("\\+?[1-9]\\d{0,2}([.,'_\\h\\u2019])(?:\\d{2,3}\\1){0,8}\\d{3}(?:(?!\\1)([.,]0+))?");
    private static final Pattern SCIENTIFIC = Pattern.compile("\\d(?:[.,]\\d+)?[eE]\\+?\\d{1,2}");
    private static final Pattern FAILURE = Pattern.compile("allocate[\\h_-]+failure", Pattern.CASE_INSENSITIVE);
    /** A spreadsheet may have put a date before it, or AM or PM after it. */
    private static final Pattern TIME = Pattern.compile("(?:[\\d/.-]{6,10}[ T])?([01]?\\d|2[0-3]):([0-5]\\d):([0-5]\\d)"
            + "(?:[.,:](\\d+))?(?:\\h?([aApP])[mM]|Z)?");

    private TraceCells() {}

    /** Removes padding, byte-order marks, and the marks with which a spreadsheet keeps a cell as text. */
    static String clean(String cell) {
        int start = 0;
        int end = cell.length();
        while (start < end && (isPadding(cell.charAt(start)) || cell.charAt(start) == '=')) {
            start++;
        }
        while (start < end && isPadding(cell.charAt(end - 1))) {
            end--;
        }
        return cell.substring(start, end);
    }

    private static boolean isPadding(char c) {
        return c <= ' ' || c == '"' || c == '\'' || c > '~' && (Character.isSpaceChar(c) || c == 0xfeff || c == 0x200b);
    }

    static boolean isAction(String cell) {
        return actionOrNull(cell) != null;
    }

    static Action action(String cell) {
        Action action = actionOrNull(cell);
        if (action == null) {
            throw refuse("Action", cell, "is not allocate, free, deallocate or allocate failure");
        }
        return action;
    }

    private static @Nullable Action actionOrNull(String cell) {
        return switch (cell.toLowerCase(Locale.ROOT)) {
            case "allocate" -> Action.ALLOCATE;
            case "free", "deallocate" -> Action.FREE;
            default -> FAILURE.matcher(cell).matches() ? Action.FAILURE : null;
        };
    }

    /** Microseconds since midnight. It never throws: a row is good without its time. */
    static long time(String cell) {
        Matcher time = TIME.matcher(cell);
        if (!time.matches()) {
            return cell.isEmpty() ? TraceRow.NO_TIME : TraceRow.BAD_TIME;
        }
        int hour = Integer.parseInt(time.group(1));
        if (time.group(5) != null) {
            hour = hour % 12 + (time.group(5).equalsIgnoreCase("p") ? 12 : 0);
        }
        long seconds = (hour * 60L + Integer.parseInt(time.group(2))) * 60 + Integer.parseInt(time.group(3));
        String fraction = time.group(4) == null ? "" : time.group(4);
        return seconds * 1_000_000 + Integer.parseInt(fraction + "000000", 0, 6, 10);
    }

    /** An address, a stream or a thread: 64 bits that only name something. */
    static long handle(String column, String cell, char separator) {
        if (cell.regionMatches(true, 0, "0x", 0, 2)) {
            try {
                return Long.parseUnsignedLong(cell, 2, cell.length(), 16);
            } catch (NumberFormatException e) {
                throw refuse(column, cell, "is not a hexadecimal number of at most 64 bits");
            }
        }
        if (cell.equalsIgnoreCase("(nil)")) {
            return 0;
        }
        if (isShortDecimal(cell)) {
            return Long.parseLong(cell);
        }
        BigInteger number = number(column, cell, separator, "is not a decimal number, nor hexadecimal after 0x");
        if (number.bitLength() > Long.SIZE) {
            throw refuse(column, cell, "has more than the limit of 64 bits");
        }
        return number.longValue();
    }

    /** A request that failed may have been for any 64-bit size, which is often why it failed. */
    static long size(String cell, Action action, char separator) {
        BigInteger bytes = isShortDecimal(cell) ? BigInteger.valueOf(Long.parseLong(cell))
                : number("Size", cell, separator, cell.startsWith("-") ? "is negative" : "is not a number of bytes");
        long size = bytes.bitLength() < Long.SIZE ? bytes.longValue() : Long.MAX_VALUE;
        if (action != Action.FAILURE && size > LARGEST_BLOCK) {
            throw refuse("Size", cell, "is above the limit of " + Text.size(LARGEST_BLOCK) + " for one block");
        }
        if (bytes.bitLength() > Long.SIZE) {
            throw refuse("Size", cell, "has more than the limit of 64 bits");
        }
        return size;
    }

    private static boolean isShortDecimal(String cell) {
        for (int i = 0; i < cell.length(); i++) {
            if (cell.charAt(i) < '0' || cell.charAt(i) > '9') {
                return false;
            }
        }
        return !cell.isEmpty() && cell.length() <= SAFE_DIGITS;
    }

    /** A whole number as a spreadsheet may have formatted it. */
    private static BigInteger number(String column, String cell, char separator, String otherwise) {
        if (cell.length() > LONGEST_NUMBER) {
            throw refuse(column, cell, "is longer than the limit of " + Text.count(LONGEST_NUMBER, "character"));
        }
        Matcher whole = WHOLE.matcher(cell);
        Matcher grouped = GROUPED.matcher(cell);
        if (grouped.matches()) {
            // Where commas part the cells, a comma is not the decimal mark.
            if (whole.matches() && !(separator == ',' && grouped.group(1).equals(","))) {
                throw refuse(column, cell, "could be " + whole.group(1) + " or " + whole.group(1)
                        + "000: save the column as plain digits");
            }
            String digits = grouped.group(2) == null ? cell : cell.substring(0, grouped.start(2));
            return new BigInteger(digits.replaceAll("\\D", ""));
        }
        if (whole.matches()) {
            return new BigInteger(whole.group(1));
        }
        if (SCIENTIFIC.matcher(cell).matches()) {
            BigDecimal value = new BigDecimal(cell.replace(',', '.'));
            if (value.scale() < 0 && value.signum() != 0) {
                throw refuse(column, cell, "may have been rounded: save the column as plain digits");
            }
            if (value.stripTrailingZeros().scale() <= 0) {
                return value.toBigIntegerExact();
            }
        }
        throw refuse(column, cell, otherwise);
    }

    private static IllegalArgumentException refuse(String column, String cell, String why) {
        return new IllegalArgumentException(
                cell.isEmpty() ? "the " + column + " cell is empty" : column + " " + Text.quote(cell) + " " + why);
    }
}
