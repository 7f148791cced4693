package io.lazyfree.suite;

import java.util.List;
import java.util.Random;

/** Declares the matrices and scalars of one generated script. Finite values are multiples of 1/4, from -3 to 3. */
final class Inputs {
    private static final List<String> SPECIAL = List.of("Infinity", "-Infinity", "NaN");
    private static final List<String> ORDINARY = List.of("0", "1", "-1", "2", "3", "0.5", "-0.25", "1.75", "-2");
    private static final List<String> SPARSITIES = List.of("1", "1", "1", "1", "0.6", "0.2", "0.2", "0.03");

    private final Random random;
    private final boolean hasSpecialValues;
    private final boolean hidesSizes;
    private final StringBuilder declarations = new StringBuilder();
    private int count;

    Inputs(Random random) {
        this.random = random;
        this.hasSpecialValues = random.nextInt(4) == 0;
        this.hidesSizes = random.nextInt(6) == 0;
    }

    String matrix(int rows, int columns) {
        String name = "M" + ++count;
        String shape = "rows=%s, cols=%d".formatted(hidesSizes ? hidden(String.valueOf(rows)) : rows, columns);
        if (random.nextInt(12) == 0) {
            declare(name, "matrix(%s, %s)".formatted(random.nextBoolean() ? "0" : any(ORDINARY), shape));
        } else {
            // The optimiser takes a matrix for empty if it expects less than one value, so the references would differ.
            List<String> sparsities =
                    SPARSITIES.stream().filter(each -> Double.parseDouble(each) * rows * columns >= 1).toList();
            declare(name, "round(rand(%s, min=%d, max=12, sparsity=%s, seed=%d)) / 4"
                    .formatted(shape, random.nextInt(3) == 0 ? 1 : -12, any(sparsities), 1 + random.nextInt(9999)));
        }
        // The CPU sets a cell, so such a matrix starts on the host, and may be sparse. The others start on the GPU.
        for (int cells = random.nextInt(3); cells > 0; cells--) {
            declare("%s[%d, %d]".formatted(name, 1 + random.nextInt(rows), 1 + random.nextInt(columns)),
                    hasSpecialValues && random.nextBoolean() ? hidden(any(SPECIAL)) : any(ORDINARY));
        }
        return name;
    }

    /** A literal, or a variable whose value the compiler does not know. */
    String scalar() {
        if (random.nextBoolean()) {
            return "(" + any(ORDINARY) + ")";
        }
        String name = "s" + ++count;
        declare(name, hidden(any(hasSpecialValues && random.nextInt(3) == 0 ? SPECIAL : ORDINARY)));
        return name;
    }

    private static String hidden(String value) {
        return "as.scalar(matrix(\"" + value + "\", 1, 1))";
    }

    private void declare(String name, String value) {
        declarations.append(name).append(" = ").append(value).append('\n');
    }

    private String any(List<String> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    /** The empty loop keeps the compiler from merging the declarations with what follows. */
    @Override
    public String toString() {
        return declarations + "while (FALSE) {}\n";
    }
}
