package io.lazyfree.suite;

import java.util.ArrayList;
import java.util.List;
import jcuda.CudaException;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.conf.CompilerConfig;

/** Runs scripts one after another in one JVM, which spares each the start of CUDA. */
public final class Worker {
    static final String PASSED = "@finished";
    static final String FAILED = "@failed ";
    /** A system property. SystemDS has no setting that turns recompilation off. */
    static final String COMPILES_ONCE = "suite.compilesOnce";

    interface Engine {
        void execute(String[] arguments) throws Exception;
    }

    private Worker() {}

    /**
     * Runs the scripts.
     *
     * @param arguments SystemDS's, then {@code --}, then the files
     */
    public static void main(String[] arguments) {
        CompilerConfig.FLAG_DYN_RECOMPILE = !Boolean.getBoolean(COMPILES_ONCE);
        run(arguments, DMLScript::executeScript);
    }

    /** It stops after an error of CUDA's, which may have ruined the context. */
    static void run(String[] arguments, Engine engine) {
        List<String> all = List.of(arguments);
        int divider = all.indexOf("--");
        for (String file : all.subList(divider + 1, all.size())) {
            List<String> command = new ArrayList<>(List.of("-f", file));
            command.addAll(all.subList(0, divider));
            try {
                engine.execute(command.toArray(String[]::new));
                System.out.println(PASSED);
            } catch (Exception | LinkageError e) {
                e.printStackTrace(System.out);
                Throwable cause = e;
                while (cause.getCause() != null) {
                    cause = cause.getCause();
                }
                System.out.println(FAILED + cause.toString().strip().lines().findFirst().orElseThrow());
                if (cause instanceof CudaException) {
                    break;
                }
            }
        }
        // SystemDS leaves threads running.
        System.exit(0);
    }
}
