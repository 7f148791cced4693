package io.lazyfree.programs;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ExecutionException;

/**
 * Four sessions of one encoder take turns with requests of any batch size and length: {@code MODEL THREADS}. The
 * property {@code mode} may name their execution mode.
 */
public final class OnnxServing implements AutoCloseable {
    private static final int SESSIONS = 4;
    private static final int REQUESTS = 240;
    private static final int LARGEST_BATCH = 64;
    private static final int LONGEST = 512;
    private static final int WORDS = 1000;

    private final List<OrtSession> sessions = new ArrayList<>();

    OnnxServing(String model) throws OrtException {
        OrtEnvironment environment = OrtEnvironment.getEnvironment();
        try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
            options.addCUDA(0);
            options.setExecutionMode(
                    OrtSession.SessionOptions.ExecutionMode.valueOf(System.getProperty("mode", "SEQUENTIAL")));
            while (sessions.size() < SESSIONS) {
                sessions.add(environment.createSession(model, options));
                // The first run loads the kernels.
                run(sessions.get(sessions.size() - 1), 1, 8, 0);
            }
        }
    }

    /** Prints the checksum of the answers, and the time that they took. */
    public static void main(String[] arguments) throws OrtException, InterruptedException, ExecutionException {
        try (OnnxServing server = new OnnxServing(arguments[0])) {
            Timed.run(REQUESTS, Integer.parseInt(arguments[1]), server::serve);
        }
    }

    long serve(int request) throws OrtException {
        Random random = new Random(request * 7919L);
        return run(sessions.get(request % SESSIONS), 1 + random.nextInt(LARGEST_BATCH), 1 + random.nextInt(LONGEST),
                request);
    }

    /** Returns a hash of every bit of the answer. */
    static long run(OrtSession session, int batch, int length, long seed) throws OrtException {
        long[] words = new Random(seed).longs((long) batch * length, 0, WORDS).toArray();
        try (OnnxTensor input = OnnxTensor.createTensor(
                        OrtEnvironment.getEnvironment(), LongBuffer.wrap(words), new long[] {batch, length});
                OrtSession.Result result = session.run(Map.of("words", input))) {
            return ((OnnxTensor) result.get(0)).getByteBuffer().hashCode();
        }
    }

    @Override
    public void close() throws OrtException {
        for (OrtSession session : sessions) {
            session.close();
        }
    }
}
