package org.apache.sysds.runtime.instructions.gpu.context;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.systemds.internal.Magnitudes;
import java.util.List;
import java.util.stream.IntStream;
import jcuda.Sizeof;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.Instruction;
import org.apache.sysds.runtime.instructions.InstructionUtils;
import org.apache.sysds.runtime.instructions.cp.CPInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction;
import org.apache.sysds.runtime.lineage.Lineage;
import org.apache.sysds.runtime.lineage.LineageItem;
import org.apache.sysds.runtime.lineage.LineageTraceable;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The engine's real instructions, on operands A and B that hold twos and threes, with the result in C. */
class FallbackTest {
    private final ExecutionContext variables = Engine.variables();

    @BeforeEach
    void giveItAGpu() throws ReflectiveOperationException {
        variables.setGPUContexts(List.of(Engine.context(Engine.manager("cuda"))));
    }

    /** Fields are written with spaces, matrices by their letter and literals after a #. */
    private static Instruction parse(String fields) {
        String text = ("GPU " + fields).replaceAll("\\b([A-H])\\b", "$1·MATRIX·FP64")
                .replaceAll("#(\\S+)", "$1·SCALAR·FP64·true").replace(' ', '°');
        return LazyFreeFallback.parse(InstructionUtils.getGPUType(text), text);
    }

    private Instruction choose(String fields, String shapeOfA, String shapeOfB) {
        return choose(fields, filled(shapeOfA, 2), filled(shapeOfB, 3));
    }

    private Instruction choose(String fields, MatrixBlock a, MatrixBlock b) {
        Engine.define(variables, "A", a);
        Engine.define(variables, "B", b);
        Engine.define(variables, "C", new MatrixBlock(1, 1, true));
        return LazyFreeFallback.choose(parse(fields), variables);
    }

    private static MatrixBlock filled(String shape, double value) {
        int rows = Integer.parseInt(shape.split("x")[0]);
        int columns = Integer.parseInt(shape.split("x")[1]);
        return rows * columns == 0 ? new MatrixBlock(rows, columns, true) : new MatrixBlock(rows, columns, value);
    }

    @ParameterizedTest
    @CsvSource({
        "append A B #0 C false, 0x3, 2x3, 2x3, 18", "ba+* A B C -1 false false, 2x0, 0x3, 2x3, 0",
        "tsmm A C LEFT, 0x3, 1x1, 3x3, 0", "'r'' A C', 0x3, 1x1, 3x0, 0", "exp A C, 0x3, 1x1, 0x3, 0",
        "sqrt A C, 0x3, 1x1, 0x3, 0", "+ A #1 C, 0x3, 1x1, 0x3, 0", "max A #1 C, 0x3, 1x1, 0x3, 0",
        "uack+ A C, 0x3, 1x1, 1x3, 0", "relu_backward A B C 0.0, 0x3, 0x3, 0x3, 0",
        "* A B C, 4x1, 1x1, 4x1, 24", "< A B C, 4x1, 1x1, 4x1, 4", "+* A #2 B C, 4x1, 1x1, 4x1, 32",
        "uarvar A C, 4x1, 1x1, 4x1, 0", "ucumk+* A C, 3x2, 1x1, 3x1, 22", "solve A B C, 1x1, 1x2, 1x2, 3",
        "%% B A C, 2x2, 2x2, 2x2, 4", "^ #1 A C, 2x2, 1x1, 2x2, 4",
    })
    void whatTheGpuCannotDoIsDoneOnTheCpu(String fields, String shapeOfA, String shapeOfB, String shape, double sum) {
        Instruction chosen = choose(fields, shapeOfA, shapeOfB);
        assertThat(chosen).isInstanceOf(CPInstruction.class);
        chosen.processInstruction(variables);
        MatrixBlock result = variables.getMatrixInput("C");
        assertThat(result.getNumRows() + "x" + result.getNumColumns()).isEqualTo(shape);
        assertThat(result.sum()).isEqualTo(sum);
    }

    @ParameterizedTest
    @CsvSource({
        "+ A B C, 4x3, 4x3", "* A B C, 4x3, 4x1", "< A B C, 4x3, 1x3", "- A B C, 4x1, 1x3", "/ A B C, 1x3, 1x1",
        "+ A B C, 1x1, 1x1", "ba+* A B C -1 false false, 4x3, 3x2", "append A B #3 C true, 4x3, 4x2",
        "solve A B C, 4x3, 4x1", "uarvar A C, 4x3, 1x1", "bias_add A B C 0.0, 4x6, 2x1",
    })
    void theRestStaysOnTheGpu(String fields, String shapeOfA, String shapeOfB) {
        assertThat(choose(fields, shapeOfA, shapeOfB)).isInstanceOf(GPUInstruction.class);
    }

    /** A and B are 2 x 2, with the given value in one cell and ones in the others. */
    @ParameterizedTest
    @CsvSource({
        "* A B C, -Infinity, 0, false", "* A B C, 5, 0, true", "* A B C, 1e200, 1e200, false", "+ A B C, 1, NaN, false",
        "* A #Infinity C, 0, 1, false", "+* A #NaN B C, 1, 0, false", "+* A #2 B C, 1, Infinity, false",
        "/ A B C, 1, 0, false", "/ A B C, 0, 0.5, true", "/ A #0 C, 1, 1, false", "^ A #-1 C, 0, 1, false",
        "^ A #-1 C, 4, 1, true", "^ A #0.5 C, 0, 1, true", "^ A B C, 0, -1, false", "log A C, 0, 1, true",
        "ba+* A B C 2, 0, Infinity, false", "ba+* A B C 2, 0, 7, true", "tsmm A C LEFT, NaN, 1, false",
        "uarmean A C, 1e308, 1, false", "ucum* A C, 1e200, 1, false", "ucum* A C, 1e20, 1, true",
        "ua* A C, 0, 1, false",
        "conv2d A B #1 #1 #0 #0 #2 #1 #1 #2 #2 #1 #1 #2 C 1e9, Infinity, 0, false",
        "conv2d_bias_add A A B #1 #1 #0 #0 #2 #1 #1 #2 #2 #1 #1 #2 C 1e9, 1, NaN, false",
        "maxpooling A #1 #1 #0 #0 #2 #1 #1 #2 #1 #1 #1 #2 C 1e9, NaN, 1, false",
    })
    void theGpuIsGivenNoValueOnWhichSkippingAZeroWouldShow(String fields, double a, double b, boolean onGpu) {
        Instruction chosen = choose(fields,
                new MatrixBlock(2, 2, new double[] {1, 1, 1, a}), new MatrixBlock(2, 2, new double[] {1, b, 1, 1}));
        assertThat(chosen).isInstanceOf(onGpu ? GPUInstruction.class : CPInstruction.class);
    }

    @ParameterizedTest
    @CsvSource({
        "exp A C, 80, 1, true", "exp A C, 90, 1, false", "sinh A C, -90, 1, false", "cosh A C, 90, 1, false",
        "/ A B C, 1e-20, 1e-50, false", "/ A #1e-50 C, 0, 1, false", "/ A B C, 1e-20, 1e-30, true",
    })
    void whatOnlyAFloatCannotHoldIsLeftToTheCpuInSinglePrecision(String fields, double a, double b, boolean onGpu) {
        assertThat(choose(fields, filled("2x2", a), filled("2x2", b))).isInstanceOf(GPUInstruction.class);
        LibMatrixCUDA.sizeOfDataType = Sizeof.FLOAT;
        try {
            assertThat(choose(fields, filled("2x2", a), filled("2x2", b)))
                    .isInstanceOf(onGpu ? GPUInstruction.class : CPInstruction.class);
        } finally {
            LibMatrixCUDA.sizeOfDataType = Sizeof.DOUBLE;
        }
    }

    @Test
    void theZerosThatASparseMatrixDoesNotStoreAreSeen() {
        MatrixBlock sparse = MatrixBlock.randOperations(30, 40, 0.05, 1, 2, "uniform", 1);
        assertThat(choose("/ A B C", filled("30x40", 2), sparse)).isInstanceOf(CPInstruction.class);
        assertThat(choose("/ B A C", filled("30x40", 2), sparse)).isInstanceOf(GPUInstruction.class);
    }

    /** C's block stays empty, so a look at it would find a bound of zero. */
    @Test
    void aResultIsNotLookedAtUntilItsBoundIsTooLarge() {
        choose("* A B C", filled("2x2", 1e60), filled("2x2", 1e60));
        MatrixObject product = variables.getMatrixObject("C");
        Engine.define(variables, "D", filled("2x2", 1));
        LazyFreeFallback.choose(parse("* C C D"), variables);
        assertThat(LazyFreeMagnitudes.known(product)).isEqualTo(Magnitudes.atMost(1e60 * 1e60));
        assertThat(LazyFreeFallback.choose(parse("^ C #3 D"), variables)).isInstanceOf(GPUInstruction.class);
        assertThat(LazyFreeMagnitudes.known(product)).isEqualTo(Magnitudes.of(0));
    }

    @Test
    void theBoundOfAProductCountsTheTermsOfOneCell() {
        choose("ba+* A B C 2", "40x5", "5x30");
        assertThat(LazyFreeMagnitudes.known(variables.getMatrixObject("C"))).isEqualTo(Magnitudes.atMost(5 * 2 * 3));
    }

    /** Each operand is sparse, with its first row full. */
    @ParameterizedTest
    @CsvSource({
        "* A #3 C, 30000x20000, false", "* A #3 C, 3000x20000, true", "rightIndex A #1 #1 #1 #1 C, 50000x50000, false",
        "ba+* A B C 2, 20000x20000, true",
    })
    void largeSparseMatricesAreNotMadeDenseAndHaveFewTerms(String fields, String shape, boolean onGpu) {
        int columns = Integer.parseInt(shape.split("x")[1]);
        MatrixBlock sparse = new MatrixBlock(Integer.parseInt(shape.split("x")[0]), columns, true);
        IntStream.range(0, columns).forEach(column -> sparse.appendValue(0, column, 1));
        assertThat(choose(fields, sparse, sparse)).isInstanceOf(onGpu ? GPUInstruction.class : CPInstruction.class);
    }

    /** The matrix is sparse, with so many ones. */
    @ParameterizedTest
    @CsvSource({"'r'' A C', 5000, 5000", "tsmm A C LEFT, 400, 80000", "tsmm A C RIGHT, 400, 800"})
    void cusparseIsGivenNoTranspose(String fields, int ones, double sum) {
        MatrixBlock sparse = new MatrixBlock(200, 200, true);
        IntStream.range(0, ones).forEach(cell -> sparse.appendValue(cell / 200, cell % 200, 1));
        Instruction chosen = choose(fields, sparse, sparse);
        assertThat(chosen).isInstanceOf(CPInstruction.class);
        chosen.processInstruction(variables);
        assertThat(variables.getMatrixInput("C").sum()).isEqualTo(sum);
    }

    @Test
    void aSparseProductWithTooManyTermsIsLeftToTheCpu() {
        MatrixBlock column = new MatrixBlock(20_000, 50, true);
        MatrixBlock row = new MatrixBlock(50, 20_000, true);
        for (int index = 0; index < 20_000; index++) {
            column.appendValue(index, 0, 1);
            row.appendValue(0, index, 1);
        }
        assertThat(choose("ba+* A B C 2", column, row)).isInstanceOf(CPInstruction.class);
        assertThat(choose("ba+* A B C 2", row, column)).isInstanceOf(GPUInstruction.class);
    }

    @ParameterizedTest
    @CsvSource({"+ A B C, 40000, true", "+ A B C, 50000, false", "ba+* A B C 2, 50000, true"})
    void onlyCublasMakesAResultOfTwoBillionCells(String fields, int side, boolean onGpu) {
        assertThat(choose(fields, side + "x1", "1x" + side))
                .isInstanceOf(onGpu ? GPUInstruction.class : CPInstruction.class);
    }

    @Test
    void shapesThatDoNotMatchGetTheCpusError() {
        assertThatThrownBy(() -> choose("* A B C", "4x3", "2x3").processInstruction(variables))
                .hasStackTraceContaining("not matched");
    }

    @Test
    void aFormThatOnlyTheCpuParsesGoesThereAndOneThatNeitherDoesKeepsItsError() {
        assertThat(parse("lstm A B C D E #true v w x y z")).isInstanceOf(CPInstruction.class);
        assertThatThrownBy(() -> parse("lstm A B")).isInstanceOf(DMLRuntimeException.class)
                .hasMessageContaining("expected number (8)");
    }

    @ParameterizedTest
    @CsvSource({
        "+* A #2 B C, +* A #3 B C", "append A B #3 C true, append A B #3 C false", "tsmm A C LEFT, tsmm A C RIGHT",
    })
    void lineageKeysTellDifferentResultsApart(String one, String other) {
        variables.setLineage(new Lineage());
        variables.getLineage().set("A", new LineageItem("a"));
        variables.getLineage().set("B", new LineageItem("b"));
        assertThat(key(one)).isEqualTo(key(one)).isNotEqualTo(key(other));
    }

    @Test
    void aProductWithTheTransposeOnTheRightIsNotLookedUpByTheCpusKey() {
        assertThat(choose("tsmm A C RIGHT", "0x3", "1x1")).isNotInstanceOf(LineageTraceable.class);
        assertThat(choose("tsmm A C LEFT", "0x3", "1x1")).isInstanceOf(LineageTraceable.class);
    }

    private LineageItem key(String fields) {
        GPUInstruction instruction = (GPUInstruction) parse(fields);
        return LazyFreeLineage.complete(instruction.getLineageItem(variables), instruction, variables).getValue();
    }
}
