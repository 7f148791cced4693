package io.lazyfree.programs;

import ai.djl.Device;
import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.translate.NoopTranslator;
import ai.djl.translate.TranslateException;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.ExecutionException;

/** Runs a TorchScript encoder through DJL, on requests of any batch size and length: {@code MODEL}. */
public final class DjlServing {
    private static final int REQUESTS = 100;

    private DjlServing() {}

    /** Prints the checksum of the answers, and the time that they took. */
    public static void main(String[] arguments)
            throws IOException, MalformedModelException, TranslateException, InterruptedException, ExecutionException {
        try (Model model = Model.newInstance("encoder", Device.gpu(0), "PyTorch")) {
            model.load(Path.of(arguments[0]));
            serve(model, 0);
            Timed.run(REQUESTS, 1, request -> serve(model, request));
        }
    }

    private static long serve(Model model, int request) throws TranslateException {
        Random random = new Random(request * 7919L);
        Shape shape = new Shape(1 + random.nextInt(64), 1 + random.nextInt(512));
        try (NDManager manager = model.getNDManager().newSubManager();
                Predictor<NDList, NDList> predictor = model.newPredictor(new NoopTranslator())) {
            NDList answer = predictor.predict(
                    new NDList(manager.create(random.longs(shape.size(), 0, 1000).toArray(), shape)));
            return Arrays.hashCode(answer.singletonOrThrow().toFloatArray());
        }
    }
}
