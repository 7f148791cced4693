package io.lazyfree.spark;

import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.api.plugin.SparkPlugin;

/**
 * Gives each executor a pool on each GPU that Spark assigned to it as the resource {@code gpu}.
 *
 * <p>Set {@code spark.plugins=io.lazyfree.spark.LazyFreePlugin}, and allocate through {@link TaskScope}. The property
 * {@code spark.lazyfree.maxWait} limits how long a request waits for other tasks. Every other property
 * {@code spark.lazyfree.NAME} sets an {@linkplain io.lazyfree.GpuPoolBuilder#option option} of the pools. A misspelt
 * name or an unreadable value stops the driver at start-up.
 *
 * <p>After a fatal CUDA error the executor exits with code 70, so that Spark starts another. In local mode the error is
 * only logged.
 */
public final class LazyFreePlugin implements SparkPlugin {
    /** Called by Spark. */
    public LazyFreePlugin() {}

    /** {@return the driver's plugin, which refuses a bad setting before any executor starts} It needs no GPU. */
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

    /** {@return the executor's plugin, which owns the pools} */
    @Override
    public ExecutorPlugin executorPlugin() {
        return new ExecutorPools();
    }
}
