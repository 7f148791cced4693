package io.lazyfree.internal.jni;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;

/** A row of numbers from native code, read by name. Only {@code tables.rs} knows their order. */
public final class Figures {
    private static final Map<String, Map<String, Integer>> TABLES = new ConcurrentHashMap<>();

    private final Map<String, Integer> columns;
    private final long[] numbers;
    private final int start;

    public Figures(String table, long[] numbers) {
        this(columnsOf(table), numbers, 0);
    }

    private Figures(Map<String, Integer> columns, long[] numbers, int start) {
        this.columns = columns;
        this.numbers = numbers;
        this.start = start;
    }

    public static List<Figures> rows(String table, long[] numbers) {
        Map<String, Integer> columns = columnsOf(table);
        List<Figures> rows = new ArrayList<>();
        for (int start = 0; start < numbers.length; start += columns.size()) {
            rows.add(new Figures(columns, numbers, start));
        }
        return rows;
    }

    private static Map<String, Integer> columnsOf(String table) {
        Map<String, Integer> columns = TABLES.get(table);
        if (columns == null) {
            columns = new LinkedHashMap<>();
            for (String name : Native.columns(table).split(",")) {
                columns.put(name, columns.size());
            }
            TABLES.put(table, columns);
        }
        return columns;
    }

    public long get(String name) {
        Integer column = columns.get(name);
        if (column == null) {
            throw new IllegalStateException("the native library reports no " + name + ": it is from another build");
        }
        return numbers[start + column];
    }

    /** {@return every figure, as in {@code frees=2, reuses=1}} */
    @Override
    public String toString() {
        StringJoiner text = new StringJoiner(", ");
        for (String name : columns.keySet()) {
            text.add(name + "=" + get(name));
        }
        return text.toString();
    }
}
