package org.apache.sysds.runtime.instructions.gpu.context;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.stream.IntStream;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.data.SparseBlock;
import org.apache.sysds.runtime.data.SparseBlockCSR;
import org.apache.sysds.runtime.data.SparseBlockFactory;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

class TransfersTest {
    private static MatrixObject holding(MatrixBlock block) {
        return Engine.define(Engine.variables(), "A", block);
    }

    @Test
    void anArrayThatIsLongerThanItsMatrixIsNotCopiedWhole() {
        MatrixBlock block = new MatrixBlock(4, 3, 7.0);
        block.reset(2, 3, 5.0);
        MatrixBlock upload = (MatrixBlock) LazyFreeTransfers.toUpload(holding(block));
        assertThat(upload.getDenseBlockValues()).hasSize(6).containsOnly(5);
        assertThat(upload.getNonZeros()).isEqualTo(6);
        assertThat(block.getDenseBlockValues()).hasSize(12);
    }

    @ParameterizedTest
    @EnumSource(names = {"MCSR", "CSR", "COO", "DCSR"})
    void everySparseFormatIsUploadedAsRows(SparseBlock.Type type) {
        MatrixBlock rows = MatrixBlock.randOperations(30, 40, 0.05, 1, 2, "uniform", 1);
        SparseBlock other = SparseBlockFactory.copySparseBlock(type, rows.getSparseBlock(), true);
        MatrixBlock upload =
                (MatrixBlock) LazyFreeTransfers.toUpload(holding(new MatrixBlock(30, 40, rows.getNonZeros(), other)));
        assertThat(upload.getSparseBlock()).isInstanceOf(SparseBlockCSR.class);
        assertThat(upload.equals(rows)).isTrue();
    }

    @Test
    void aMatrixFromTheShadowBufferIsNotTakenForEmpty() {
        MatrixObject matrix = holding(new MatrixBlock(2, 2, true));
        MatrixBlock uncounted = new MatrixBlock(2, 2, false).allocateDenseBlock();
        uncounted.getDenseBlockValues()[3] = 4;
        LazyFreeTransfers.counted(matrix, uncounted);
        matrix.release();
        assertThat(matrix.acquireReadAndRelease().sum()).isEqualTo(4);
    }

    /** At this shape, a fifth of the cells take less room than all of them only in CSR. */
    @ParameterizedTest
    @CsvSource({"*, true", "rshape, false", "+*, false", "bias_add, false"})
    void aDownloadGetsTheFormatThatTheCpuWouldHaveChosen(String opcode, boolean sparse) {
        MatrixObject matrix = holding(new MatrixBlock(60, 10, true));
        MatrixBlock block = new MatrixBlock(60, 10, false);
        IntStream.range(0, 120).forEach(cell -> block.set(cell / 2, cell % 2, 4));
        LazyFreeTransfers.expect(matrix, opcode);
        LazyFreeTransfers.downloaded(matrix, block, new GPUObject(null, matrix));
        assertThat(block.isInSparseFormat()).isEqualTo(sparse);
    }

    @Test
    void aDownloadDropsTheCellsThatHaveBecomeZero() {
        MatrixObject matrix = holding(new MatrixBlock(2, 100, true));
        GPUObject source = new GPUObject(null, matrix);
        source.setDirty(true);
        SparseBlockCSR stored = new SparseBlockCSR(new int[] {0, 2, 3}, new int[] {1, 5, 7}, new double[] {0, 4, 0}, 3);
        MatrixBlock block =
                (MatrixBlock) LazyFreeTransfers.downloaded(matrix, new MatrixBlock(2, 100, 3, stored), source);
        assertThat(block.getNonZeros()).isOne();
        assertThat(block.get(0, 5)).isEqualTo(4);
        assertThat(source.isDirty()).isFalse();
    }
}
