package io.lazyfree;

import io.lazyfree.internal.jni.Figures;
import java.util.UUID;

/** What a device is, and what it can do. */
public final class GpuInfo {
    private final String name;
    private final Figures facts;

    /** Called from native code. */
    GpuInfo(String name, long[] facts) {
        this.name = name;
        this.facts = new Figures("GpuInfo", facts);
    }

    /** {@return the name of the card, or {@code simulated device}} */
    public String name() {
        return name;
    }

    /** {@return its number in this process, which depends on {@code CUDA_VISIBLE_DEVICES}; 0 if simulated} */
    public int ordinal() {
        return (int) facts.get("ordinal");
    }

    /** {@return what names it in every process, as {@code nvidia-smi -L} does after the prefix; zero if simulated} */
    public UUID uuid() {
        return new UUID(facts.get("uuidHigh"), facts.get("uuidLow"));
    }

    /** {@return its memory in bytes} */
    public long totalBytes() {
        return facts.get("totalBytes");
    }

    /** {@return the newest CUDA version that the driver supports, as 1000 × major + 10 × minor; 0 if simulated} */
    public int driverVersion() {
        return (int) facts.get("driverVersion");
    }

    /** {@return whether pages can be mapped at chosen addresses, which lets a pool move its idle memory} */
    public boolean supportsVirtualMemory() {
        return facts.get("virtualMemory") != 0;
    }

    /** {@return whether {@link AllocationStrategy#DRIVER_POOL} is available} */
    public boolean supportsDriverPool() {
        return facts.get("driverPool") != 0;
    }

    @Override
    public String toString() {
        return name + " (" + ByteSize.format(totalBytes()) + ")";
    }
}
