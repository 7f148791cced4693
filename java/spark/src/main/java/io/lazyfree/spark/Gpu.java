package io.lazyfree.spark;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.OptionalInt;
import org.apache.spark.resource.ResourceInformation;
import org.jspecify.annotations.Nullable;

/**
 * One of an executor's GPUs.
 *
 * @param address what Spark calls it, which is whatever the discovery script printed
 * @param ordinal what CUDA calls it in this process
 */
record Gpu(String address, int ordinal) {
    /** The addresses that Spark assigned to an executor or a task. */
    static List<String> addressesIn(Map<String, ResourceInformation> resources) {
        ResourceInformation gpus = resources.get("gpu");
        return gpus == null ? List.of() : List.of(gpus.addresses());
    }

    /**
     * Decides which GPUs an executor opens.
     *
     * @param assigned its addresses from Spark
     * @param chosen the value of {@code spark.lazyfree.device}
     * @param visible the value of {@code CUDA_VISIBLE_DEVICES}
     * @param mayUseFirst whether GPU 0 can be taken without an assignment
     */
    static List<Gpu> select(List<String> assigned, OptionalInt chosen, @Nullable String visible, boolean mayUseFirst) {
        if (chosen.isPresent()) {
            if (assigned.size() > 1) {
                throw new IllegalArgumentException("spark.lazyfree.device names one GPU, but Spark assigned "
                        + assigned + " to this executor: remove the property");
            }
            int ordinal = chosen.getAsInt();
            return List.of(new Gpu(assigned.isEmpty() ? Integer.toString(ordinal) : assigned.get(0), ordinal));
        }
        if (assigned.isEmpty() && mayUseFirst) {
            return List.of(new Gpu("0", 0));
        }
        return assigned.stream()
                .map(address -> new Gpu(address, visible == null ? number(address) : position(address, visible)))
                .toList();
    }

    private static int number(String address) {
        if (!address.strip().matches("\\d{1,9}")) {
            throw new IllegalArgumentException("Spark assigned the GPU \"" + address + "\", which is not a number: "
                    + "have the discovery script print indexes, or list the address in CUDA_VISIBLE_DEVICES");
        }
        return Integer.parseInt(address.strip());
    }

    /** An address that is not listed is refused, since a guess could put two executors on one GPU. */
    private static int position(String address, String visible) {
        // CUDA ignores everything from the first invalid entry on, and accepts the start of a UUID.
        List<String> entries = Arrays.stream(visible.split(",")).map(String::strip)
                .takeWhile(entry -> entry.matches("\\d+|(GPU|MIG)-.+")).toList();
        for (int ordinal = 0; ordinal < entries.size(); ordinal++) {
            String entry = entries.get(ordinal);
            if (address.strip().equals(entry) || entry.startsWith("GPU-") && address.strip().startsWith(entry)) {
                return ordinal;
            }
        }
        throw new IllegalArgumentException("Spark assigned the GPU \"" + address + "\", which CUDA_VISIBLE_DEVICES=\""
                + visible + "\" does not offer: have the discovery script print that variable's entries, "
                + "or set spark.lazyfree.device");
    }

    /** Its part in the names of metrics and files. */
    String name() {
        return "gpu" + address.strip().replaceAll("[^\\w-]", "_");
    }
}
