package io.lazyfree.systemds.internal;

/** Makes the kernels of SystemDS 3.4.0, which it ships as PTX text, compute what its CPU operators do. */
public final class Ptx {
    private static final String ENTRY = ".visible .entry ";

    /** One thread for each cell. The body turns %x into %y, both doubles. */
    private static final String CELLWISE = """
            .visible .entry NAME(.param .u64 in, .param .u64 out, .param .u32 cells)
            {
                .reg .pred %p;
                .reg .b32 %i, %j, %k;
                .reg .b64 %offset, %address, %bits;
                .reg .f64 %x, %y, %n, %r;
                .reg .TYPE %cell;
                mov.u32 %i, %ctaid.x;
                mov.u32 %j, %ntid.x;
                mov.u32 %k, %tid.x;
                mad.lo.u32 %i, %i, %j, %k;
                ld.param.u32 %j, [cells];
                setp.ge.u32 %p, %i, %j;
                @%p ret;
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

    /** As {@link Math#round(double)}: halves go up, and the result fits a long. */
    private static final String ROUND = """
            cvt.rmi.f64.f64 %y, %x;
            sub.f64 %r, %x, %y;
            setp.ge.f64 %p, %r, 0.5;
            @%p add.f64 %y, %y, 1.0;
            cvt.rzi.s64.f64 %bits, %y;
            cvt.rn.f64.s64 %y, %bits;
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
            """;

    /**
     * Finds the least and the greatest magnitude among the values, as the bits of doubles, in which NaN is above
     * infinity. The least is stored inverted, so that both are maxima and start at zero. Blocks are whole warps.
     */
    private static final String MAGNITUDES = """
            .visible .entry NAME(.param .u64 values, .param .u64 count, .param .u64 answer)
            {
                .reg .pred %p;
                .reg .b32 %i, %j, %k, %low, %high;
                .reg .b64 %at, %end, %step, %address, %bits, %least, %greatest;
                .reg .f64 %x;
                .reg .TYPE %cell;
                mov.u32 %i, %ctaid.x;
                mov.u32 %j, %ntid.x;
                mov.u32 %k, %tid.x;
                mad.lo.u32 %i, %i, %j, %k;
                cvt.u64.u32 %at, %i;
                mov.u32 %i, %nctaid.x;
                mul.wide.u32 %step, %i, %j;
                ld.param.u64 %end, [count];
                mov.b64 %least, 0;
                mov.b64 %greatest, 0;
            next_value:
                setp.ge.u64 %p, %at, %end;
                @%p bra values_done;
                ld.param.u64 %address, [values];
                mad.lo.u64 %address, %at, BYTES, %address;
                ld.TYPE %cell, [%address];
                WIDEN %x, %cell;
                mov.b64 %bits, %x;
                and.b64 %bits, %bits, 0x7FFFFFFFFFFFFFFF;
                max.u64 %greatest, %greatest, %bits;
                not.b64 %bits, %bits;
                max.u64 %least, %least, %bits;
                add.u64 %at, %at, %step;
                bra next_value;
            values_done:
                mov.u32 %j, 16;
            next_lanes:
                mov.b64 {%low, %high}, %least;
                shfl.sync.bfly.b32 %low, %low, %j, 31, -1;
                shfl.sync.bfly.b32 %high, %high, %j, 31, -1;
                mov.b64 %bits, {%low, %high};
                max.u64 %least, %least, %bits;
                mov.b64 {%low, %high}, %greatest;
                shfl.sync.bfly.b32 %low, %low, %j, 31, -1;
                shfl.sync.bfly.b32 %high, %high, %j, 31, -1;
                mov.b64 %bits, {%low, %high};
                max.u64 %greatest, %greatest, %bits;
                shr.u32 %j, %j, 1;
                setp.ne.u32 %p, %j, 0;
                @%p bra next_lanes;
                and.b32 %k, %k, 31;
                setp.ne.u32 %p, %k, 0;
                @%p ret;
                ld.param.u64 %address, [answer];
                red.max.u64 [%address], %least;
                red.max.u64 [%address+8], %greatest;
                ret;
            }
            """;

    /** The product of a cell of each operand. Its groups are the register of the result and that of the second cell. */
    private static final String PRODUCT = "mul\\.f\\d+\\s+(%fd?\\d+), %fd?1, (%fd?2);";

    /**
     * Follows {@link #PRODUCT}. The CPU skips a row whose factor in a column vector is zero, so the row's zeros are all
     * positive, which a division by them shows. Parameters 5 and 6 are 1 for an operand that is a column.
     */
    private static final String SKIPPED_ROW = """
            $0
            {
                .reg .pred %skips;
                .reg .b32 %shape;
                ld.param.u32 %shape, [NAME_param_5];
                setp.ne.u32 %skips, %shape, 1;
                ld.param.u32 %shape, [NAME_param_6];
                setp.eq.and.u32 %skips, %shape, 1, %skips;
                setp.eq.and.TYPE %skips, $2, 0.0, %skips;
                @%skips mov.TYPE $1, 0.0;
            }
            """.indent(4);

    /** The first term of e^r's series that is left out is below 2^-53. */
    private static final int TERMS = 13;

    private Ptx() {}

    public static String mend(String module) {
        int start = module.indexOf(ENTRY);
        StringBuilder mended = new StringBuilder(module.length() + 20_000);
        // The 64-bit atomic maximum came with sm_32. CUDA 12 runs on nothing before sm_50.
        mended.append(module.substring(0, start).replace(".target sm_30", ".target sm_50"));
        while (start < module.length()) {
            int next = module.indexOf(ENTRY, start + 1);
            int end = next < 0 ? module.length() : next;
            String name = module.substring(start + ENTRY.length(), module.indexOf('(', start));
            mended.append(mendKernel(name, module.substring(start, end)));
            start = end;
        }
        return mended.append(typed(MAGNITUDES, "magnitudes_d")).append(typed(MAGNITUDES, "magnitudes_f")).toString();
    }

    /** The name ends in _d or _f, for its precision. */
    private static String mendKernel(String name, String text) {
        return switch (name.substring(0, name.length() - 2)) {
            case "matrix_round" -> replace(name, text, ROUND);
            case "matrix_sigmoid" -> replace(name, text, SIGMOID.replace("SERIES", exponentialSeries()));
            case "matrix_matrix_cellwise_op" -> text.replaceFirst(PRODUCT, typed(SKIPPED_ROW, name));
            // Its single-precision form was compiled for doubles, and so writes twice as far as it may.
            case "cumulative_prod_up_sweep" ->
                    name.endsWith("_f") ? text.replace(".f64", ".f32").replace(", 8;", ", 4;") : text;
            default -> text;
        };
    }

    /** Keeps whatever follows the old kernel, such as declarations. */
    private static String replace(String name, String text, String body) {
        return typed(CELLWISE, name).replace("BODY", body).concat(text.substring(text.indexOf("\n}\n") + 3));
    }

    private static String typed(String template, String name) {
        boolean single = name.endsWith("_f");
        return template.replace("NAME", name).replace("TYPE", single ? "f32" : "f64")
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
