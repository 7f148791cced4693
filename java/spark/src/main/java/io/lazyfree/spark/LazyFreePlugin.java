package io.lazyfree.spark;

import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.api.plugin.SparkPlugin;

/**
 * Gives each executor a pool on each GPU that Spark assigned it, as the resource {@code gpu}.
 *
 * <p>Set {@code spark.plugins=io.lazyfree.spark.LazyFreePlugin}. Each property {@code spark.lazyfree.NAME}
 * but {@code maxWait} is an {@linkplain io.lazyfree.GpuPoolBuilder#option option} of the pools. Tasks allocate
 * through {@link TaskScope}. After a fatal CUDA error the executor exits, so that Spark starts another.
 */
public final class LazyFreePlugin implements SparkPlugin {
    /** Called by Spark. */
    public LazyFreePlugin() {}

    /** {@return the part that refuses a bad setting before any executor starts} It needs no GPU. */
    @Override
    public DriverPlugin driverPlugin() {
        return new DriverPlugin() {
            @Override
            public Map<String, String> init(SparkContext spark, PluginContext context) {
                Settings.read(context.conf());
                return Map.of();
            }
        };
    }

    /** {@return the part that owns the pools} */
    @Override
    public ExecutorPlugin executorPlugin() {
        return new ExecutorPools();
    }
}
