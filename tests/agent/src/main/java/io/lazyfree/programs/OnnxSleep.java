package io.lazyfree.programs;

import ai.onnxruntime.OrtException;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.List;
import java.util.concurrent.ExecutionException;
import javax.management.JMException;
import javax.management.MBeanServer;
import javax.management.ObjectName;

/**
 * Serves requests while an operator puts the pool to sleep and wakes it through JMX, if it is there:
 * {@code MODEL COMMAND...}. The command runs during the first sleep.
 */
public final class OnnxSleep {
    private static final int REQUESTS = 80;
    private static final int SLEEPS_UNDER_LOAD = 2;

    private OnnxSleep() {}

    /** Prints the checksum of the answers, and the time that they took. */
    public static void main(String[] arguments)
            throws OrtException, IOException, InterruptedException, ExecutionException {
        try (OnnxServing server = new OnnxServing(arguments[0])) {
            server.serve(0);
            if (operate("sleep")) {
                List<String> command = List.of(arguments).subList(1, arguments.length);
                new ProcessBuilder(command).inheritIO().start().waitFor();
                operate("wake");
            }
            Timed.run(REQUESTS, 4, request -> {
                if (request % (REQUESTS / SLEEPS_UNDER_LOAD) == 10 && operate("sleep")) {
                    operate("wake");
                }
                return server.serve(request);
            });
        }
    }

    /** Returns whether there is a pool. */
    private static boolean operate(String operation) {
        MBeanServer beans = ManagementFactory.getPlatformMBeanServer();
        try {
            for (ObjectName pool : beans.queryNames(new ObjectName("io.lazyfree:type=GpuPool,*"), null)) {
                beans.invoke(pool, operation, null, null);
                return true;
            }
            return false;
        } catch (JMException e) {
            throw new IllegalStateException(e);
        }
    }
}
