package io.lazyfree.systemds.internal;

import java.util.regex.Pattern;

/** Makes the kernels of SystemDS 3.4.0, which it ships as PTX text, compute what its CPU operators do. */
public final class Ptx {
    private static final String ENTRY = ".visible .entry ";
    private static final Pattern EXTREMUM = Pattern.compile("\t(min|max)\\.(f32|f64) \t(%\\w+), (%\\w+), (%\\w+);");
    /** These instructions ignore a NaN operand. The sum of the two is then the NaN that is wanted. */
    private static final String EXTREMUM_OR_NAN = "\t{ .reg .pred %nan; setp.nan.$2 %nan, $4, $5;"
            + " @%nan add.$2 $3, $4, $5; @!%nan $1.$2 $3, $4, $5; }";

    /** Puts the index of the thread's cell in %i, and ends a thread that has none. */
    private static final String FIND_CELL = """
            mov.u32 %i, %ctaid.x;
            mov.u32 %j, %ntid.x;
            mov.u32 %k, %tid.x;
            mad.lo.u32 %i, %i, %j, %k;
            ld.param.u32 %j, [cells];
            setp.ge.u32 %p, %i, %j;
            @%p ret;
            """;

    /** One thread for each cell. The body turns %x into %y, both doubles. */
    private static final String CELLWISE = """
            .visible .entry NAME(.param .u64 in, .param .u64 out, .param .u32 cells)
            {
                .reg .pred %p;
                .reg .b32 %i, %j, %k;
                .reg .b64 %offset, %address, %bits;
                .reg .f64 %x, %y, %n, %r;
                .reg .TYPE %cell;
            FIND_CELL
                mul.wide.u32 %offset, %i, BYTES;
                ld.param.u64 %address, [in];
                add.u64 %address, %address, %offset;
                ld.TYPE %cell, [%address];
                WIDEN %x, %cell;
            BODY
                NARROW %cell, %y;
                ld.param.u64 %address, [out];
                add.u64 %address, %address, %offset;
                st.TYPE [%address], %cell;
                ret;
            }
            """;

    /** As {@link Math#round(double)}: halves go up, NaN gives 0, and the result fits a long. */
    private static final String ROUND = """
            cvt.rmi.f64.f64 %y, %x;
            sub.f64 %r, %x, %y;
            setp.ge.f64 %p, %r, 0.5;
            @%p add.f64 %y, %y, 1.0;
            cvt.rzi.s64.f64 %bits, %y;
            cvt.rn.f64.s64 %y, %bits;
            setp.nan.f64 %p, %x, %x;
            @%p mov.f64 %y, 0.0;
            """;

    /** Zero and NaN stay as they are. */
    private static final String SIGN = """
            mov.f64 %y, %x;
            setp.gt.f64 %p, %x, 0.0;
            @%p mov.f64 %y, 1.0;
            setp.lt.f64 %p, %x, 0.0;
            @%p mov.f64 %y, -1.0;
            """;

    /**
     * 1 / (1 + e^-x), with e^-x = 2^n e^r and |r| at most ln(2) / 2. Holding -x within [-700, 709] keeps 2^n a normal
     * double. ln(2) is split in two, so that r is exact.
     */
    private static final String SIGMOID = """
            neg.f64 %r, %x;
            max.f64 %r, %r, -700.0;
            min.f64 %r, %r, 709.0;
            mul.f64 %n, %r, 1.4426950408889634;
            cvt.rni.f64.f64 %n, %n;
            fma.rn.f64 %r, %n, -0.6931471805599453, %r;
            fma.rn.f64 %r, %n, -2.3190468138462996e-17, %r;
            SERIES
            cvt.rni.s64.f64 %bits, %n;
            add.s64 %bits, %bits, 1023;
            shl.b64 %bits, %bits, 52;
            mov.b64 %n, %bits;
            fma.rn.f64 %y, %y, %n, 1.0;
            rcp.rn.f64 %y, %y;
            setp.lt.f64 %p, %x, -709.0;
            @%p mov.f64 %y, 0.0;
            setp.nan.f64 %p, %x, %x;
            @%p mov.f64 %y, %x;
            """;

    /**
     * One thread for each cell of a product. If the cell is NaN, it is added up again without the terms that have a
     * zero from the left operand (flag 1) or from the right one (flag 2).
     */
    private static final String SKIP_ZEROS = """
            .visible .entry NAME(.param .u64 left, .param .u64 right, .param .u64 product,
                .param .u32 cells, .param .u32 inner, .param .u32 columns, .param .u32 flags)
            {
                .reg .pred %p, %q, %onLeft, %onRight;
                .reg .b32 %i, %j, %k, %width;
                .reg .b64 %offset, %a, %b, %c;
                .reg .TYPE %x, %y, %sum;
            FIND_CELL
                ld.param.u64 %c, [product];
                mad.wide.u32 %c, %i, BYTES, %c;
                ld.TYPE %sum, [%c];
                setp.num.TYPE %p, %sum, %sum;
                @%p ret;
                ld.param.u32 %j, [flags];
                setp.ne.u32 %onLeft, %j, 2;
                setp.ne.u32 %onRight, %j, 1;
                ld.param.u32 %k, [inner];
                ld.param.u32 %width, [columns];
                div.u32 %j, %i, %width;
                mul.wide.u32 %offset, %j, %k;
                ld.param.u64 %a, [left];
                mad.lo.u64 %a, %offset, BYTES, %a;
                rem.u32 %j, %i, %width;
                ld.param.u64 %b, [right];
                mad.wide.u32 %b, %j, BYTES, %b;
                mov.TYPE %sum, 0.0;
            next_term:
                ld.TYPE %x, [%a];
                ld.TYPE %y, [%b];
                setp.eq.and.TYPE %p, %x, 0.0, %onLeft;
                setp.eq.and.TYPE %q, %y, 0.0, %onRight;
                or.pred %p, %p, %q;
                @!%p fma.rn.TYPE %sum, %x, %y, %sum;
                add.u64 %a, %a, BYTES;
                mad.wide.u32 %b, %width, BYTES, %b;
                sub.u32 %k, %k, 1;
                setp.num.TYPE %q, %sum, %sum;
                setp.ne.and.u32 %p, %k, 0, %q;
                @%p bra next_term;
                st.TYPE [%c], %sum;
                ret;
            }
            """;

    /** The first term of e^r's series that is left out is below 2^-53. */
    private static final int TERMS = 13;

    private Ptx() {}

    public static String mend(String module) {
        int start = module.indexOf(ENTRY);
        StringBuilder mended = new StringBuilder(module.length() + 20_000).append(module, 0, start);
        while (start < module.length()) {
            int next = module.indexOf(ENTRY, start + 1);
            int end = next < 0 ? module.length() : next;
            String name = module.substring(start + ENTRY.length(), module.indexOf('(', start));
            mended.append(mendKernel(name, module.substring(start, end)));
            start = end;
        }
        return mended.append(typed(SKIP_ZEROS, "skip_zeros_d")).append(typed(SKIP_ZEROS, "skip_zeros_f")).toString();
    }

    /** The name ends in _d or _f, for its precision. */
    private static String mendKernel(String name, String text) {
        return switch (name.substring(0, name.length() - 2)) {
            case "matrix_round" -> replace(name, text, ROUND);
            case "matrix_sign" -> replace(name, text, SIGN);
            case "matrix_sigmoid" -> replace(name, text, SIGMOID.replace("SERIES", exponentialSeries()));
            // Integer division, and so the modulus, rounds towards zero on the CPU.
            case "matrix_scalar_op", "matrix_matrix_cellwise_op" -> keepNan(text).replace("cvt.rmi.f", "cvt.rzi.f");
            case "reduce_min", "reduce_row_min", "reduce_col_min", "reduce_max", "reduce_row_max", "reduce_col_max" ->
                    startAtInfinity(keepNan(text));
            case "cumulative_min_up_sweep", "cumulative_min_down_sweep", "cumulative_max_up_sweep",
                    "cumulative_max_down_sweep" -> keepNan(text);
            // Its single-precision form was compiled for doubles, and so writes twice as far as it may.
            case "cumulative_prod_up_sweep" ->
                    name.endsWith("_f") ? text.replace(".f64", ".f32").replace(", 8;", ", 4;") : text;
            default -> text;
        };
    }

    private static String keepNan(String text) {
        return EXTREMUM.matcher(text).replaceAll(EXTREMUM_OR_NAN);
    }

    /** The search for an extremum starts at the largest finite value, which an infinite cell cannot replace. */
    private static String startAtInfinity(String text) {
        return text.replace("FEFFFFFFFFFFFFF;", "FF0000000000000;").replace("F7FFFFF;", "F800000;");
    }

    /** Keeps whatever follows the old kernel, such as declarations. */
    private static String replace(String name, String text, String body) {
        return typed(CELLWISE, name).replace("BODY", body).concat(text.substring(text.indexOf("\n}\n") + 3));
    }

    private static String typed(String template, String name) {
        boolean single = name.endsWith("_f");
        return template.replace("NAME", name).replace("FIND_CELL", FIND_CELL).replace("TYPE", single ? "f32" : "f64")
                .replace("BYTES", single ? "4" : "8").replace("WIDEN", single ? "cvt.f64.f32" : "mov.f64")
                .replace("NARROW", single ? "cvt.rn.f32.f64" : "mov.f64");
    }

    /** Puts e^%r in %y, by Horner's rule. */
    private static String exponentialSeries() {
        StringBuilder code = new StringBuilder();
        double factorial = 1;
        for (int power = 0; power <= TERMS; power++) {
            factorial *= Math.max(power, 1);
            String operation = power == TERMS ? "mov.f64 %y, " : "fma.rn.f64 %y, %y, %r, ";
            code.insert(0, new StringBuilder(operation).append(1 / factorial).append(";\n"));
        }
        return code.toString();
    }
}
