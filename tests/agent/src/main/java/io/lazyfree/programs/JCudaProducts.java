package io.lazyfree.programs;

import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.ExecutionException;
import jcuda.Pointer;
import jcuda.Sizeof;
import jcuda.jcublas.JCublas2;
import jcuda.jcublas.cublasHandle;
import jcuda.jcublas.cublasOperation;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaMemcpyKind;

/** Squares matrices of any size with cuBLAS, in memory from {@code cudaMalloc}. */
public final class JCudaProducts {
    private static final int PRODUCTS = 1000;
    private static final int LARGEST = 1024;

    private JCudaProducts() {}

    /** Prints the checksum of the products' first columns, and the time that they took. */
    public static void main(String[] arguments) throws InterruptedException, ExecutionException {
        JCuda.setExceptionsEnabled(true);
        JCublas2.setExceptionsEnabled(true);
        float[] cells = new float[LARGEST * LARGEST];
        Random random = new Random(1);
        for (int cell = 0; cell < cells.length; cell++) {
            cells[cell] = random.nextFloat();
        }
        cublasHandle blas = new cublasHandle();
        JCublas2.cublasCreate(blas);
        square(blas, cells, LARGEST);
        Timed.run(PRODUCTS, 1, product -> square(blas, cells, 1 + new Random(product * 7919L).nextInt(LARGEST)));
        JCublas2.cublasDestroy(blas);
    }

    private static long square(cublasHandle blas, float[] cells, int size) {
        long bytes = (long) size * size * Sizeof.FLOAT;
        Pointer matrix = new Pointer();
        Pointer product = new Pointer();
        JCuda.cudaMalloc(matrix, bytes);
        JCuda.cudaMalloc(product, bytes);
        JCuda.cudaMemcpy(matrix, Pointer.to(cells), bytes, cudaMemcpyKind.cudaMemcpyHostToDevice);
        JCublas2.cublasSgemm(blas, cublasOperation.CUBLAS_OP_N, cublasOperation.CUBLAS_OP_N, size, size, size,
                Pointer.to(new float[] {1}), matrix, size, matrix, size, Pointer.to(new float[] {0}), product, size);
        float[] column = new float[size];
        JCuda.cudaMemcpy(Pointer.to(column), product, bytes / size, cudaMemcpyKind.cudaMemcpyDeviceToHost);
        JCuda.cudaFree(matrix);
        JCuda.cudaFree(product);
        return Arrays.hashCode(column);
    }
}
