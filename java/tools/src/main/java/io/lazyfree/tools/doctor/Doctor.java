package io.lazyfree.tools.doctor;

import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuInfo;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.tools.text.Text;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Checks each thing that a pool depends on, from the JVM down to the GPUs, and says what to fix. */
public final class Doctor {
    /** CUDA 12.0, the first to give streams an identity. */
    private static final int OLDEST_DRIVER = 12_000;
    private static final String UPDATE_DRIVER = "Install an NVIDIA driver for CUDA 12.0 or later (release 525 and up).";

    public enum Status { OK, WARN, FAIL }

    public record Finding(Status status, String subject, String detail, @Nullable String fix) {}

    private final Supplier<List<GpuInfo>> gpus;
    private final IntFunction<GpuPoolBuilder> poolOn;
    private final @Nullable String visibleDevices;
    private final List<Finding> findings = new ArrayList<>();

    /** Takes the machine as its GPUs, a way to reach each, and the value of {@code CUDA_VISIBLE_DEVICES}. */
    public Doctor(Supplier<List<GpuInfo>> gpus, IntFunction<GpuPoolBuilder> poolOn, @Nullable String visibleDevices) {
        this.gpus = gpus;
        this.poolOn = poolOn;
        this.visibleDevices = visibleDevices;
    }

    public static boolean isHealthy(List<Finding> findings) {
        return findings.stream().noneMatch(finding -> finding.status() == Status.FAIL);
    }

    /** Examines one GPU, or all if the ordinal is null. */
    public List<Finding> examine(@Nullable Integer only) {
        findings.clear();
        ok("Java", Runtime.version() + " on " + System.getProperty("os.name") + " " + System.getProperty("os.arch"));
        List<GpuInfo> found = checkLibrary() ? checkDriver() : List.of();
        if (only != null && !found.isEmpty() && (only < 0 || only >= found.size())) {
            throw new IllegalArgumentException("--device: there is no GPU " + only + "; this machine has "
                    + Text.count(found.size(), "GPU") + ", counted from 0");
        }
        for (int ordinal = 0; ordinal < found.size(); ordinal++) {
            if (only == null || only == ordinal) {
                checkGpu(ordinal, found.get(ordinal));
            }
        }
        return List.copyOf(findings);
    }

    private boolean checkLibrary() {
        try {
            SelfTest.run(GpuPool.builder().simulated(2 * SelfTest.LIMIT));
            ok("Native library", "loads, and passes the self-test on a simulated device");
            return true;
        } catch (RuntimeException | LinkageError e) {
            fail("Native library", e, "Use a jar built for this platform, and a directory that may hold programs"
                    + " (-Dlazyfree.tmpdir=DIR); or name a library of this release (-Dlazyfree.library=FILE).");
            return false;
        }
    }

    private List<GpuInfo> checkDriver() {
        if (visibleDevices != null) {
            ok("Environment", "CUDA_VISIBLE_DEVICES is " + Text.quote(visibleDevices));
        }
        List<GpuInfo> found;
        try {
            found = gpus.get();
        } catch (GpuDriverException e) {
            fail("Driver", e, fixFor(e.name()));
            return List.of();
        }
        if (found.isEmpty()) {
            findings.add(new Finding(Status.FAIL, "Driver", "offers no GPU", fixFor("CUDA_ERROR_NO_DEVICE")));
        } else {
            findings.add(judgeDriver(found.get(0).driverVersion(), found.size()));
        }
        return found;
    }

    static Finding judgeDriver(int version, int gpus) {
        String detail = "CUDA " + version / 1000 + "." + version % 1000 / 10 + ", " + Text.count(gpus, "GPU");
        return version >= OLDEST_DRIVER ? new Finding(Status.OK, "Driver", detail, null)
                : new Finding(Status.FAIL, "Driver", detail + "; the driver is too old", UPDATE_DRIVER);
    }

    private void checkGpu(int ordinal, GpuInfo gpu) {
        String subject = "GPU " + ordinal;
        ok(subject, gpu + (gpu.supportsDriverPool() ? "" : ", without the driver-pool strategy"));
        if (gpu.supportsVirtualMemory()) {
            ok(subject + " VMM", "supported, so the pool can move idle pages");
        } else {
            findings.add(new Finding(Status.WARN, subject + " VMM",
                    "not supported, so the pool uses plain segments and may hold more memory",
                    "On a virtual GPU, ask for a profile with unified memory; otherwise allow a higher limit."));
        }
        String test = subject + " self-test";
        try {
            ok(test, SelfTest.run(poolOn.apply(ordinal)));
        } catch (GpuOutOfMemoryException e) {
            fail(test, e, fixFor("CUDA_ERROR_OUT_OF_MEMORY"));
        } catch (GpuDriverException e) {
            fail(test, e, fixFor(e.name()));
        } catch (RuntimeException e) {
            fail(test, e, "Look for hardware faults with nvidia-smi -q. If it shows none, report this as a bug.");
        }
    }

    /** Advice for a driver error, by its name. */
    String fixFor(String error) {
        return switch (error) {
            case "CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE" -> visibleDevices != null
                    ? "Unset CUDA_VISIBLE_DEVICES, or set it to a GPU that nvidia-smi -L lists."
                    : "Install the NVIDIA driver, so that nvidia-smi lists a GPU; start a container with --gpus all."
                            + " Without a GPU, replay --simulated SIZE still works.";
            case "CUDA_ERROR_STUB_LIBRARY" ->
                "Take the CUDA toolkit's stubs directory off LD_LIBRARY_PATH, so that the driver's libcuda is found.";
            case "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE" ->
                "libcuda and the kernel module differ: reboot after a driver update, and take any CUDA compat"
                        + " directory off LD_LIBRARY_PATH.";
            case "CUDA_ERROR_SYSTEM_NOT_READY" -> "Start the NVIDIA fabric manager, which NVSwitch machines need.";
            case "CUDA_ERROR_NOT_FOUND" -> UPDATE_DRIVER;
            case "CUDA_ERROR_OUT_OF_MEMORY" -> "Stop a process that fills this GPU; nvidia-smi lists them.";
            case "CUDA_ERROR_DEVICE_UNAVAILABLE" ->
                "The GPU's compute mode keeps this process out: wait for its owner, or choose another GPU.";
            default -> "Check that nvidia-smi works for this user, and look for NVRM messages in the kernel log.";
        };
    }

    private void ok(String subject, String detail) {
        findings.add(new Finding(Status.OK, subject, detail, null));
    }

    private void fail(String subject, Throwable cause, String fix) {
        findings.add(new Finding(Status.FAIL, subject, String.valueOf(cause.getMessage()), fix));
    }
}
