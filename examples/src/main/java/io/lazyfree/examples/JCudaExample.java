package io.lazyfree.examples;

import static jcuda.jcublas.cublasOperation.CUBLAS_OP_N;
import static jcuda.runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost;
import static jcuda.runtime.cudaMemcpyKind.cudaMemcpyHostToDevice;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.Gpus;
import io.lazyfree.jcuda.JCudaPool;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Optional;
import java.util.Random;
import jcuda.Pointer;
import jcuda.jcublas.JCublas2;
import jcuda.jcublas.cublasHandle;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaStream_t;

/**
 * Multiplies matrices with cuBLAS in pooled memory, on a registered stream, and checks each product
 * against the CPU. It exits with 1 if a product is wrong, and with 2 if there is no GPU.
 */
public final class JCudaExample {
    private static final int ROUNDS = 5;

    private final JCudaPool memory;
    private final cublasHandle blas;
    private final cudaStream_t cudaStream;
    private final GpuStream stream;

    private JCudaExample(JCudaPool memory, cublasHandle blas, cudaStream_t cudaStream, GpuStream stream) {
        this.memory = memory;
        this.blas = blas;
        this.cudaStream = cudaStream;
        this.stream = stream;
    }

    public static void main(String[] args) {
        Optional<String> obstacle = Gpus.whyUnavailable();
        if (obstacle.isPresent()) {
            System.err.println("This example needs a GPU: " + obstacle.get());
            System.exit(2);
        }
        JCuda.setExceptionsEnabled(true);
        JCublas2.setExceptionsEnabled(true);
        JCuda.cudaSetDevice(0);

        cudaStream_t cudaStream = new cudaStream_t();
        JCuda.cudaStreamCreateWithFlags(cudaStream, JCuda.cudaStreamNonBlocking);
        cublasHandle blas = new cublasHandle();
        JCublas2.cublasCreate(blas);
        JCublas2.cublasSetStream(blas, cudaStream);

        boolean correct;
        try (GpuPool pool = GpuPool.onDevice(0)) {
            JCudaPool memory = JCudaPool.of(pool);
            try (GpuStream stream = memory.register(cudaStream)) {
                correct = new JCudaExample(memory, blas, cudaStream, stream).multiplyAndCheck();
            }
            System.out.println(pool.device() + ": " + pool.stats());
        } finally {
            JCublas2.cublasDestroy(blas);
            JCuda.cudaStreamDestroy(cudaStream);
        }
        System.exit(correct ? 0 : 1);
    }

    /** Each round has other sizes and other numbers, and gets the memory that the one before it freed. */
    private boolean multiplyAndCheck() {
        Random random = new Random(1);
        boolean correct = true;
        for (int round = 0; round < ROUNDS; round++) {
            Matrix a = Matrix.random(384 - 17 * round, 256, random);
            Matrix b = Matrix.random(256, 320 - 9 * round, random);
            int wrong = countWrong(a, b, multiply(a, b));
            System.out.printf("%d x %d times %d x %d: %s%n", a.rows, a.columns, b.rows, b.columns,
                    wrong == 0 ? "equal to the CPU's product" : wrong + " entries are WRONG");
            correct &= wrong == 0;
        }
        return correct;
    }

    private Matrix multiply(Matrix a, Matrix b) {
        Matrix c = Matrix.zero(a.rows, b.columns);
        Pointer deviceA = upload(a);
        Pointer deviceB = upload(b);
        Pointer deviceC = memory.allocate(c.bytes(), stream);

        JCublas2.cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, c.rows, c.columns, a.columns,
                Pointer.to(new float[] {1}), deviceA, a.rows, deviceB, b.rows,
                Pointer.to(new float[] {0}), deviceC, c.rows);
        // The multiplication may still be running. Whoever gets these blocks next is ordered behind it.
        memory.free(deviceA);
        memory.free(deviceB);

        JCuda.cudaMemcpyAsync(Pointer.to(c.entries), deviceC, c.bytes(), cudaMemcpyDeviceToHost, cudaStream);
        memory.free(deviceC);
        JCuda.cudaStreamSynchronize(cudaStream);
        return c;
    }

    private Pointer upload(Matrix matrix) {
        Pointer device = memory.allocate(matrix.bytes(), stream);
        JCuda.cudaMemcpyAsync(device, Pointer.to(matrix.entries), matrix.bytes(), cudaMemcpyHostToDevice, cudaStream);
        return device;
    }

    private static int countWrong(Matrix a, Matrix b, Matrix product) {
        int wrong = 0;
        for (int column = 0; column < b.columns; column++) {
            for (int row = 0; row < a.rows; row++) {
                float expected = 0;
                for (int k = 0; k < a.columns; k++) {
                    expected += a.get(row, k) * b.get(k, column);
                }
                wrong += product.get(row, column) == expected ? 0 : 1;
            }
        }
        return wrong;
    }

    /** Column-major, as cuBLAS wants it, and in a direct buffer, as JCuda's asynchronous copies want it. */
    private record Matrix(int rows, int columns, FloatBuffer entries) {
        static Matrix zero(int rows, int columns) {
            ByteBuffer bytes = ByteBuffer.allocateDirect(rows * columns * Float.BYTES);
            return new Matrix(rows, columns, bytes.order(ByteOrder.nativeOrder()).asFloatBuffer());
        }

        /** Sums of small integers are exact in any order, so the check needs no tolerance. */
        static Matrix random(int rows, int columns, Random random) {
            Matrix matrix = zero(rows, columns);
            for (int i = 0; i < rows * columns; i++) {
                matrix.entries.put(i, random.nextInt(-8, 9));
            }
            return matrix;
        }

        float get(int row, int column) {
            return entries.get(column * rows + row);
        }

        long bytes() {
            return (long) rows * columns * Float.BYTES;
        }
    }
}
