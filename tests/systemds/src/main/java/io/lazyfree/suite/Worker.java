package io.lazyfree.suite;

import java.util.ArrayList;
import java.util.List;
import org.apache.sysds.api.DMLScript;

/** Runs scripts one after another in one JVM, which spares each the start of CUDA. It stops at the first failure. */
public final class Worker {
    static final String PASSED = "@finished";
    static final String FAILED = "@failed ";

    private Worker() {}

    /**
     * Runs the scripts.
     *
     * @param arguments SystemDS's, then {@code --}, then the files
     */
    public static void main(String[] arguments) {
        List<String> all = List.of(arguments);
        int divider = all.indexOf("--");
        try {
            for (String file : all.subList(divider + 1, all.size())) {
                List<String> command = new ArrayList<>(List.of("-f", file));
                command.addAll(all.subList(0, divider));
                DMLScript.executeScript(command.toArray(String[]::new));
                System.out.println(PASSED);
            }
        } catch (Exception | LinkageError e) {
            e.printStackTrace(System.out);
            Throwable cause = e;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            System.out.println(FAILED + cause.toString().strip().lines().findFirst().orElseThrow());
        }
        // SystemDS leaves threads running.
        System.exit(0);
    }
}
