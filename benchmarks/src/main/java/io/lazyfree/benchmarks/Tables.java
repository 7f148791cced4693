package io.lazyfree.benchmarks;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Function;
import java.util.function.ToDoubleFunction;

/** Prints Markdown tables. */
final class Tables {
    private static final String MISSING = "-";

    private Tables() {}

    record Column<R>(String title, Function<R, String> cell) {
        static <R> Column<R> of(String title, String format, ToDoubleFunction<R> figure) {
            return new Column<>(title, row -> number(format, figure.applyAsDouble(row)));
        }
    }

    /** The first column names the rows. Rows and columns without a figure are left out, and so is an empty table. */
    static <R> void print(String title, List<R> rows, Column<R> names, List<Column<R>> columns) {
        List<Column<R>> shown = columns.stream()
                .filter(column -> !rows.stream().map(column.cell()).allMatch(MISSING::equals)).toList();
        if (shown.isEmpty()) {
            return;
        }
        System.out.println("\n## " + title);
        header(names.title(), shown.stream().map(Column::title).toList());
        for (R row : rows) {
            List<String> cells = new ArrayList<>();
            shown.forEach(column -> cells.add(column.cell().apply(row)));
            if (!cells.stream().allMatch(MISSING::equals)) {
                row(names.cell().apply(row), cells);
            }
        }
    }

    static void header(String first, List<String> names) {
        System.out.println();
        row(first, names);
        System.out.println("|---" + "|--:".repeat(names.size()) + "|");
    }

    static void row(String first, List<String> cells) {
        System.out.println("| " + first + " | " + String.join(" | ", cells) + " |");
    }

    static String number(String format, double value) {
        return Double.isFinite(value) ? String.format(Locale.ROOT, format, value) : MISSING;
    }
}
