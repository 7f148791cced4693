package io.lazyfree.suite;

import java.util.Random;
import java.util.SplittableRandom;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/**
 * Writes a script with one random DML expression, from the top down: each method returns the text of a matrix with the
 * given shape.
 *
 * <p>The devices round differently, and a comparison, a division or a product with infinity would turn that into any
 * difference at all. So there are three levels, and each takes its operands from those on which it is stable.
 */
final class Generator {
    private static final int[] SIDES = {1, 1, 1, 2, 3, 4, 6, 7, 12, 18, 32, 33, 48, 65, 130, 1030, 2100};
    /** At these, kernels need several blocks and passes, and the CPU uses several threads. */
    private static final int[] LONG_SIDES = {1, 2, 33, 130, 257, 520, 1030, 2100, 4100, 70_000};
    private static final String[] COMPARISONS = {"<", "<=", ">", ">=", "==", "!="};

    private final Random random;
    private final Inputs inputs;
    private final int[] sides;
    private final int mostCells;

    private interface Level {
        String matrix(int rows, int columns, int depth);
    }

    private Generator(Random random) {
        this.random = random;
        this.inputs = new Inputs(random);
        boolean isLarge = random.nextInt(40) == 0;
        this.sides = isLarge ? LONG_SIDES : SIDES;
        this.mostCells = isLarge ? 150_000 : 5000;
    }

    static String script(long seed, int index) {
        // Random's numbers are the same on every JVM, but alike for seeds that are close.
        Generator generator = new Generator(new Random(new SplittableRandom(seed * 1_000_003 + index).nextLong()));
        String expression = generator.expression();
        return generator.inputs + "r_x = " + expression + "\n";
    }

    private String expression() {
        int rows = side(1);
        int columns = random.nextInt(6) == 0 && (long) rows * rows <= mostCells ? rows : side(rows);
        int depth = 1 + random.nextInt(3);
        return random.nextInt(12) == 0 ? gradient(rows, columns, depth - 1) : oneOf(
                () -> exact(rows, columns, depth), () -> exact(rows, columns, depth),
                () -> rounded(rows, columns, depth), () -> summed(rows, columns, depth));
    }

    /** Both devices compute these bit for bit. */
    private String exact(int rows, int columns, int depth) {
        if (depth <= 0) {
            return inputs.matrix(rows, columns);
        }
        Supplier<String> same = () -> exact(rows, columns, depth - 1 - random.nextInt(2));
        return oneOf(
                () -> cellwise(any("+", "-", "*"), this::exact, rows, columns, depth - 1),
                () -> cellwise(any("+", "-", "*"), this::exact, rows, columns, depth - 1),
                () -> cellwise(random.nextInt(5) > 0 ? any(COMPARISONS) : any("%%", "%/%"),
                        this::exact, rows, columns, depth - 1),
                () -> product(this::exact, rows, columns, depth - 1),
                () -> moved(this::exact, rows, columns, depth - 1),
                () -> fused(same, rows, columns),
                () -> rows == 1 || columns == 1
                        ? aggregate(any("Sums", "Mins", "Maxs"), this::exact, rows, columns, depth - 1)
                        : pooled(rows, columns, depth - 1),
                () -> oneOf(
                        () -> call(any("abs", "round", "floor", "ceil", "sign"), same.get()),
                        () -> "(-" + same.get() + ")",
                        () -> call(any("cumsum", "cummin", "cummax", "rev"), same.get()),
                        () -> call("cumprod", call("sign", same.get())),
                        () -> call(any("min", "max"), same.get(), scalar(depth - 1)),
                        () -> call(any("bias_add", "bias_multiply"), same.get(), exact(divisor(columns), 1, 0))));
    }

    /** The forms that the compiler's rewrites look for, and their near misses. */
    private String fused(Supplier<String> same, int rows, int columns) {
        Supplier<String> scaled = () -> any(" + ", " - ") + inputs.scalar() + " * " + same.get();
        return "(" + oneOf(
                () -> same.get() + scaled.get(),
                () -> same.get() + scaled.get() + scaled.get(),
                () -> "1 - " + same.get() + " * " + same.get(),
                () -> "(" + same.get() + " > 0) * " + same.get(),
                () -> same.get() + " ^ 2",
                () -> "%s - %s * (%1$s != 0)".formatted(same.get(), inputs.scalar()),
                () -> {
                    int width = Math.min(side(rows), 12);
                    return "%s * rowSums(matrix(colSums(%s), rows=%d, cols=%d, byrow=%s))".formatted(
                            same.get(), exact(3, rows * width, 0), rows, width, any("TRUE", "FALSE"));
                }) + ")";
    }

    /** These are rounded cell by cell, so both devices have the same zeros, signs, infinities and NaN. */
    private String rounded(int rows, int columns, int depth) {
        Supplier<String> input = () -> exact(rows, columns, 0);
        return oneOf(
                () -> call(any("log", "sqrt", "sin", "cos", "tan", "tanh", "asin", "acos", "atan"),
                        exact(rows, columns, depth - 1)),
                () -> call(any("exp", "sinh", "cosh", "sigmoid"), input.get()),
                () -> cellwise("/", this::exact, rows, columns, depth - 1),
                () -> cellwise("^", this::exact, rows, columns, 0),
                () -> depth <= 0 ? "(exp(%s) / rowSums(exp(%1$s)))".formatted(input.get())
                        : cellwise("*", this::rounded, rows, columns, depth - 1),
                () -> "(%s * log(%1$s))".formatted(input.get()));
    }

    /** These add up rounded values, so a zero on one device may be a tiny number on the other. */
    private String summed(int rows, int columns, int depth) {
        return oneOf(
                () -> cellwise(any("+", "-"), this::rounded, rows, columns, depth - 1),
                () -> product(this::rounded, rows, columns, depth - 1),
                () -> moved(depth > 1 ? this::summed : this::rounded, rows, columns, depth - 1),
                () -> convolved(rows, columns, depth - 1),
                () -> rows > 1 && columns > 1 ? call("cumsum", rounded(rows, columns, depth - 1)) : oneOf(
                        () -> aggregate(any("Means", "Vars"), this::exact, rows, columns, depth - 1),
                        () -> aggregate(any("Sums", "Means", "Mins", "Maxs"), this::rounded, rows, columns, depth - 1)),
                () -> {
                    int height = side(1);
                    return "(%s + %s(%s))".formatted(exact(rows, columns, 0), any("mean", "var", "sum"),
                            rounded(height, side(height), depth - 1));
                });
    }

    private String cellwise(String operator, Level level, int rows, int columns, int depth) {
        Supplier<String> whole = () -> level.matrix(rows, columns, depth);
        String infix = " " + operator + " ";
        return "(" + oneOf(
                () -> whole.get() + infix + whole.get(),
                () -> whole.get() + infix + whole.get(),
                () -> whole.get() + infix + level.matrix(rows, 1, depth),
                () -> whole.get() + infix + level.matrix(1, columns, depth),
                () -> whole.get() + infix + scalar(depth),
                () -> scalar(depth) + infix + whole.get(),
                () -> random.nextBoolean() ? "%s%s%1$s".formatted(whole.get(), infix) : call("outer",
                        level.matrix(rows, 1, depth), level.matrix(1, columns, depth), '"' + operator + '"')) + ")";
    }

    private String scalar(int depth) {
        if (depth <= 0 || random.nextInt(3) > 0) {
            return inputs.scalar();
        }
        int rows = side(1);
        String matrix = exact(rows, side(rows), 0);
        return random.nextInt(5) > 0 ? call(any("sum", "min", "max"), matrix) : call("prod", call("sign", matrix));
    }

    private String product(Level level, int rows, int columns, int depth) {
        int inner = side(Math.max(rows, columns));
        if (rows == columns && random.nextBoolean()) {
            return random.nextBoolean() ? "(%s %%*%% t(%1$s))".formatted(level.matrix(rows, inner, depth))
                    : "(t(%s) %%*%% %1$s)".formatted(level.matrix(inner, rows, depth));
        }
        return "(" + maybeTransposed(level, rows, inner, depth) + " %*% "
                + maybeTransposed(this::exact, inner, columns, depth - 1) + ")";
    }

    private String maybeTransposed(Level level, int rows, int columns, int depth) {
        return random.nextInt(3) == 0
                ? call("t", level.matrix(columns, rows, depth)) : level.matrix(rows, columns, depth);
    }

    private String moved(Level level, int rows, int columns, int depth) {
        int top = random.nextInt(rows);
        int left = random.nextInt(columns);
        int height = divisor(rows * columns);
        int above = random.nextInt(3);
        int beside = random.nextInt(3);
        return oneOf(
                () -> call("t", level.matrix(columns, rows, depth)),
                () -> "matrix(%s, rows=%d, cols=%d, byrow=%s)".formatted(
                        level.matrix(height, rows * columns / height, depth), rows, columns, any("TRUE", "FALSE")),
                () -> top == 0 ? level.matrix(rows, columns, depth)
                        : call("rbind", level.matrix(top, columns, depth), level.matrix(rows - top, columns, depth)),
                () -> left == 0 ? level.matrix(rows, columns, depth)
                        : call("cbind", level.matrix(rows, left, depth), level.matrix(rows, columns - left, depth)),
                // DML takes a slice only of a variable.
                () -> "%s[%d:%d, %d:%d]".formatted(inputs.matrix(rows + 2 * above, columns + 2 * beside),
                        above + 1, above + rows, beside + 1, beside + columns));
    }

    /** The result is a vector. */
    private String aggregate(String function, Level level, int rows, int columns, int depth) {
        return columns == 1 ? call("row" + function, level.matrix(rows, side(rows), depth))
                : call("col" + function, level.matrix(side(columns), columns, depth));
    }

    private String pooled(int rows, int columns, int depth) {
        Window window = Window.giving(rows, columns, random);
        return call(any("max_pool", "max_pool", "avg_pool"),
                exact(rows, window.outputs() * window.pixels(), depth), window.pooling());
    }

    private String convolved(int rows, int columns, int depth) {
        Window window = Window.giving(rows, columns, random);
        int channels = 1 + random.nextInt(2);
        String result = call("conv2d", exact(rows, channels * window.pixels(), depth), filter(window, channels),
                window.arguments(channels), window.filterShape(channels));
        return random.nextBoolean() ? result : call("bias_add", result, exact(window.outputs(), 1, 0));
    }

    /** The shape is that of the layer's output, and not of the result. So this is no operand of another expression. */
    private String gradient(int rows, int columns, int depth) {
        Window window = Window.giving(rows, columns, random);
        int channels = 1 + random.nextInt(2);
        String upstream = exact(rows, columns, depth);
        String geometry = window.arguments(channels) + ", " + window.filterShape(channels);
        return oneOf(
                () -> call("conv2d_backward_filter", exact(rows, channels * window.pixels(), 0), upstream, geometry),
                () -> call("conv2d_backward_data", filter(window, channels), upstream, geometry),
                // The CPU is no reference for max_pool_backward, in which it loses gradients.
                () -> call("avg_pool_backward",
                        exact(rows, window.outputs() * window.pixels(), 0), upstream, window.pooling()));
    }

    private String filter(Window window, int channels) {
        return exact(window.outputs(), channels * window.height() * window.width(), 0);
    }

    /** A number of rows or columns to go with the other one. */
    private int side(int other) {
        int[] small = IntStream.of(sides).filter(side -> side == 1 || (long) side * other <= mostCells).toArray();
        return small[random.nextInt(small.length)];
    }

    private int divisor(int number) {
        return Window.divisor(number, random);
    }

    private static String call(String function, String... arguments) {
        return function + "(" + String.join(", ", arguments) + ")";
    }

    private String any(String... choices) {
        return choices[random.nextInt(choices.length)];
    }

    @SafeVarargs
    private String oneOf(Supplier<String>... choices) {
        return choices[random.nextInt(choices.length)].get();
    }
}
