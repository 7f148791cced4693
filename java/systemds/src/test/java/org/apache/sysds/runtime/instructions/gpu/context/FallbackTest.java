package org.apache.sysds.runtime.instructions.gpu.context;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.Instruction;
import org.apache.sysds.runtime.instructions.InstructionUtils;
import org.apache.sysds.runtime.instructions.cp.CPInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction;
import org.apache.sysds.runtime.lineage.Lineage;
import org.apache.sysds.runtime.lineage.LineageItem;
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
        Engine.define(variables, "A", filled(shapeOfA, 2));
        Engine.define(variables, "B", filled(shapeOfB, 3));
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
    @CsvSource({"+* A #2 B C, +* A #3 B C", "append A B #3 C true, append A B #3 C false"})
    void lineageKeysTellDifferentResultsApart(String one, String other) {
        variables.setLineage(new Lineage());
        variables.getLineage().set("A", new LineageItem("a"));
        variables.getLineage().set("B", new LineageItem("b"));
        assertThat(key(one)).isEqualTo(key(one)).isNotEqualTo(key(other));
    }

    private LineageItem key(String fields) {
        GPUInstruction instruction = (GPUInstruction) parse(fields);
        return LazyFreeLineage.complete(instruction.getLineageItem(variables), instruction, variables).getValue();
    }
}
