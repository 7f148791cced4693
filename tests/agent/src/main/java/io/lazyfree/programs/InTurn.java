package io.lazyfree.programs;

import ai.onnxruntime.OrtException;
import java.util.concurrent.ExecutionException;

/** ONNX Runtime and XGBoost take turns in one JVM: {@code MODEL onnx|xgboost|both}. */
public final class InTurn {
    private static final int TURNS = 3;
    private static final int REQUESTS = 40;

    private InTurn() {}

    /** Prints the checksum of the answers and predictions, and the time that they took. */
    public static void main(String[] arguments) throws OrtException, InterruptedException, ExecutionException {
        XgboostTraining training = new XgboostTraining();
        if (arguments[1].equals("xgboost")) {
            Timed.run(TURNS, 1, turn -> training.trainOnAll());
            return;
        }
        try (OnnxServing server = new OnnxServing(arguments[0])) {
            Timed.run(TURNS, 1, turn -> {
                long hash = arguments[1].equals("both") ? training.trainOnAll() : 0;
                for (int request = 0; request < REQUESTS; request++) {
                    hash += server.serve(request);
                }
                return hash;
            });
        }
    }
}
