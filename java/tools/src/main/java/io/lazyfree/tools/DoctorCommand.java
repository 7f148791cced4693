package io.lazyfree.tools;

import io.lazyfree.GpuPool;
import io.lazyfree.Gpus;
import io.lazyfree.tools.doctor.Doctor;
import io.lazyfree.tools.report.Json;
import io.lazyfree.tools.text.Text;
import java.io.PrintWriter;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(name = "doctor", description = "Checks the native library, the driver and the GPUs, and says what to fix.")
final class DoctorCommand implements Callable<Integer> {
    private static final String ROW = "%-6s%-17s%s%n";

    @Spec
    private CommandSpec spec;

    @Option(names = "--device", paramLabel = "N", description = "Check only this GPU. Default: all.")
    private @Nullable Integer device;

    @Option(names = "--json", description = "Print the result as JSON.")
    private boolean json;

    @Override
    public Integer call() {
        Doctor doctor = new Doctor(
                Gpus::list, ordinal -> GpuPool.builder().device(ordinal), System.getenv("CUDA_VISIBLE_DEVICES"));
        List<Doctor.Finding> findings = doctor.examine(device);
        PrintWriter out = spec.commandLine().getOut();
        if (json) {
            out.println(Json.of(findings));
        } else {
            print(findings, out);
        }
        return Doctor.isHealthy(findings) ? Main.OK : Main.NO_DEVICE;
    }

    private static void print(List<Doctor.Finding> findings, PrintWriter out) {
        for (Doctor.Finding finding : findings) {
            String status = finding.status().name();
            out.printf(ROW, finding.status() == Doctor.Status.OK ? status.toLowerCase(Locale.ROOT) : status,
                    finding.subject(), Text.printable(finding.detail()));
            if (finding.fix() != null) {
                out.printf(ROW, "", "", "Fix: " + finding.fix());
            }
        }
        out.println();
        out.println(Doctor.isHealthy(findings)
                ? "lazyfree is ready to use here." : "Fix what failed, and run this again.");
    }
}
