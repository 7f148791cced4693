package io.lazyfree.programs;

import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ExecutionException;
import ml.dmlc.xgboost4j.java.Booster;
import ml.dmlc.xgboost4j.java.DMatrix;
import ml.dmlc.xgboost4j.java.XGBoost;
import ml.dmlc.xgboost4j.java.XGBoostError;

/** Trains twelve models on the GPU, on ever more rows of one table. */
public final class XgboostTraining {
    private static final int MODELS = 12;
    private static final int ROWS = 600_000;
    private static final int COLUMNS = 50;
    private static final int ROUNDS = 40;

    private final float[] cells = new float[ROWS * COLUMNS];
    private final float[] labels = new float[ROWS];

    XgboostTraining() {
        Random random = new Random(1);
        for (int cell = 0; cell < cells.length; cell++) {
            cells[cell] = random.nextFloat();
            labels[cell / COLUMNS] += cells[cell] * (cell % COLUMNS % 7 - 3);
        }
    }

    /** Prints the checksum of the predictions, and the time that they took. */
    public static void main(String[] arguments) throws XGBoostError, InterruptedException, ExecutionException {
        XgboostTraining training = new XgboostTraining();
        // The first model loads the kernels.
        training.train(1000, 4);
        Timed.run(MODELS, 1, model -> training.train(ROWS / MODELS * (model + 1), 6 + model % 3));
    }

    long train(int rows, int depth) throws XGBoostError {
        DMatrix matrix = new DMatrix(Arrays.copyOf(cells, rows * COLUMNS), rows, COLUMNS, Float.NaN);
        matrix.setLabel(Arrays.copyOf(labels, rows));
        Map<String, Object> settings = Map.of("device", "cuda", "tree_method", "hist", "max_depth", depth);
        Booster model = XGBoost.train(matrix, settings, ROUNDS, Map.of(), null, null);
        long hash = Arrays.deepHashCode(model.predict(matrix));
        model.dispose();
        matrix.dispose();
        return hash;
    }

    long trainOnAll() throws XGBoostError {
        return train(ROWS, 12);
    }
}
