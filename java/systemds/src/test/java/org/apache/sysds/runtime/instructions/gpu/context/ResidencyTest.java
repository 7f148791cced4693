package org.apache.sysds.runtime.instructions.gpu.context;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.systemds.internal.AgentOptions;
import java.util.List;
import java.util.stream.Stream;
import jcuda.Pointer;
import jcuda.jcusparse.cusparseMatDescr;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.matrix.data.DoublePrecisionCudaSupportFunctions;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Which matrices stay on a simulated GPU of 16 MiB under SystemDS's real manager, with and without the patches. */
class ResidencyTest {
    private static final int MIB = 1 << 20;

    private GpuPool pool;
    private GPUMemoryManager manager;
    private GPUContext context;

    @BeforeEach
    void start() throws ReflectiveOperationException {
        AgentOptions options = AgentOptions.parse("limit=16m");
        options.makeCurrent();
        pool = options.poolFor(0).simulated(1024 * MIB).build();
        manager = Engine.manager("cuda");
        Engine.set(manager, "allocator", new LazyFreeAllocator(pool, manager.lazyCudaFreeMemoryManager, options));
        context = Engine.context(manager);
    }

    @AfterEach
    void close() {
        pool.close();
    }

    /** Dense zeros, whose upload is a fill. */
    private GPUObject matrix(int mebibytes) {
        MatrixObject matrix = Engine.define(Engine.variables(), "A", new MatrixBlock(mebibytes * MIB / 8, 1, false));
        GPUObject onGpu = context.createGPUObject(matrix);
        matrix.setGPUObject(context, onGpu);
        return onGpu;
    }

    private GPUObject uploaded(int mebibytes) {
        GPUObject onGpu = matrix(mebibytes);
        onGpu.acquireDeviceRead("op");
        onGpu.releaseInput();
        return onGpu;
    }

    private boolean isResident(GPUObject onGpu) {
        return onGpu.isAllocated() && onGpu.getMatrixObject().getGPUObject(context) == onGpu;
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void anUploadThatNeedsRoomEvictsOthers(boolean patched) {
        List<GPUObject> others = Stream.of(4, 4, 4).map(this::uploaded).toList();
        GPUObject large = matrix(10);
        if (patched) {
            LazyFreeTransfers.uploadLocked(large, "op");
        } else {
            large.copyFromHostToDevice("op");
        }
        assertThat(isResident(large)).isEqualTo(patched);
        assertThat(large.isLocked()).isFalse();
        assertThat(others).anyMatch(other -> !isResident(other));
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aDownloadThatNeedsRoomEvictsOthers(boolean patched) {
        GPUObject source = uploaded(4);
        Stream.of(4, 4).forEach(this::uploaded);
        DoublePrecisionCudaSupportFunctions converting = new DoublePrecisionCudaSupportFunctions() {
            @Override
            public void deviceToHost(GPUContext gpu, Pointer from, double[] to, String opcode, boolean evicting) {
                gpu.allocate(opcode, 8 * MIB, false);
            }
        };
        if (patched) {
            LazyFreeTransfers.downloadLocked(converting, context, source.getDensePointer(), null, "op", false, source);
        } else {
            converting.deviceToHost(context, source.getDensePointer(), null, "op", false);
        }
        assertThat(isResident(source)).isEqualTo(patched);
        assertThat(source.isLocked()).isFalse();
    }

    @Test
    void afterAScriptNoMatrixPointsToAFreedBlock() {
        GPUObject input = uploaded(2);
        GPUObject result = uploaded(2);
        result.setDirty(true);
        LazyFreeBlocks.forgetTemporaries(manager);
        manager.clearTemporaryMemory();
        assertThat(input.getMatrixObject().getGPUObject(context)).isNull();
        assertThat(manager.allPointers).containsOnlyKeys(result.getDensePointer());
    }

    @Test
    void aSparseMatrixHoldsAllThreeOfItsBlocksAndAnEmptyOneNone() {
        // The engine would ask cuSPARSE for this.
        CSRPointer.matrixDescriptor = new cusparseMatDescr();
        GPUObject sparse = matrix(1);
        sparse.setSparseMatrixCudaPointer(CSRPointer.allocateEmpty(context, 5, 7));
        GPUObject empty = matrix(1);
        empty.allocateSparseAndEmpty();
        assertThat(LazyFreeBlocks.heldBy(sparse)).hasSize(3).isEqualTo(manager.allPointers.keySet());
        assertThat(LazyFreeBlocks.heldBy(empty)).isEmpty();
    }
}
