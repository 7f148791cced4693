package org.apache.sysds.runtime.instructions.gpu.context;

import static jcuda.jcublas.cublasOperation.CUBLAS_OP_T;
import static jcuda.jcublas.cublasSideMode.CUBLAS_SIDE_LEFT;

import jcuda.Pointer;
import jcuda.Sizeof;
import jcuda.jcusolver.JCusolver;
import jcuda.jcusolver.JCusolverDn;
import jcuda.jcusolver.cusolverDnHandle;
import org.apache.sysds.runtime.matrix.data.CudaSupportFunctions;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.jspecify.annotations.NullMarked;

/** {@code solve}, through cuSOLVER. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeSolver {
    private LazyFreeSolver() {}

    /** Stands in for {@code geqrf_bufferSize}. The engine gives that workspace to {@code ormqr} too. */
    public static int workspaceSize(CudaSupportFunctions functions, cusolverDnHandle handle, int rows, int columns,
            Pointer matrix, int stride, int[] size) {
        // The engine ignores this library's statuses, and would go on to read results that were never written.
        JCusolver.setExceptionsEnabled(true);
        int[] second = {0};
        if (LibMatrixCUDA.sizeOfDataType == Sizeof.FLOAT) {
            JCusolverDn.cusolverDnSormqr_bufferSize(handle, CUBLAS_SIDE_LEFT, CUBLAS_OP_T,
                    rows, 1, columns, matrix, stride, matrix, matrix, rows, second);
        } else {
            JCusolverDn.cusolverDnDormqr_bufferSize(handle, CUBLAS_SIDE_LEFT, CUBLAS_OP_T,
                    rows, 1, columns, matrix, stride, matrix, matrix, rows, second);
        }
        int status = functions.cusolverDngeqrf_bufferSize(handle, rows, columns, matrix, stride, size);
        size[0] = Math.max(size[0], second[0]);
        return status;
    }
}
