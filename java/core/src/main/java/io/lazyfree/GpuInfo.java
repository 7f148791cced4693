package io.lazyfree;

import io.lazyfree.internal.jni.Figures;
import java.util.UUID;

/** The identity and the capabilities of a device. */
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

    /** {@return the GPU's number in this process, or 0 if simulated} It depends on {@code CUDA_VISIBLE_DEVICES}. */
    public int ordinal() {
        return (int) facts.get("ordinal");
    }

    /**
     * {@return the GPU's UUID, which is the same in every process, or zero if simulated} {@code nvidia-smi -L} shows it
     * after a prefix.
     */
    public UUID uuid() {
        return new UUID(facts.get("uuidHigh"), facts.get("uuidLow"));
    }

    /** {@return the device's memory in bytes} */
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
