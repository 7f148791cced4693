package io.lazyfree.spark;

import io.lazyfree.GpuDriverException;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.ExceptionFailure;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskFailedReason;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.util.TaskCompletionListener;
import org.apache.spark.util.TaskFailureListener;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An executor's pools, and the scopes of the tasks that it is running. */
final class ExecutorPools implements ExecutorPlugin {
    private static final Logger LOG = LoggerFactory.getLogger(LazyFreePlugin.class);

    /** Spark uses it for nothing else. */
    private static final int FATAL_ERROR_EXIT_CODE = 70;

    /** Spark runs one executor in a JVM at a time, and gives a task no way to reach a plugin. */
    private static volatile @Nullable ExecutorPools running;

    private final List<MeteredPool> pools = new CopyOnWriteArrayList<>();
    private final Map<Long, List<TaskScope>> scopesByTask = new ConcurrentHashMap<>();
    private volatile boolean isLocal;

    @Override
    public void init(PluginContext context, Map<String, String> extraConf) {
        Settings settings = Settings.read(context.conf());
        // Spark assigns no resources in local mode, where the driver is the only executor.
        isLocal = context.executorID().equals("driver");
        List<Gpu> gpus = Gpu.select(Gpu.addressesIn(context.resources()), settings.device(),
                System.getenv("CUDA_VISIBLE_DEVICES"), isLocal || settings.isSimulated());
        if (gpus.isEmpty()) {
            // Not an error: a resource profile may ask for executors without a GPU.
            LOG.warn("Spark assigned this executor no GPU, so it has no lazyfree pool");
        }
        try {
            for (Gpu gpu : gpus) {
                if (settings.hasPoolOptions()
                        && settings.agentPools().flatMap(agent -> agent.ifOpen(gpu.ordinal())).isPresent()) {
                    LOG.warn("The agent's pool is in use already, so the options of spark.lazyfree do not apply to it");
                }
                MeteredPool opened =
                        new MeteredPool(gpu, settings.openPool(gpu, executorName(context)), settings.maxWait());
                pools.add(opened);
                opened.publish(context.metricRegistry());
                LOG.info("Using the lazyfree pool {} on GPU {}, CUDA device {}: {}",
                        opened.pool.name(), gpu.address(), gpu.ordinal(), opened.pool.device());
            }
        } catch (RuntimeException e) {
            pools.forEach(MeteredPool::close);
            throw e;
        }
        running = this;
    }

    /** In local mode the executor starts before the application has an id. */
    private static String executorName(PluginContext context) {
        SparkConf conf = context.conf();
        String application = conf.get("spark.app.id", "local-" + System.currentTimeMillis());
        return application + "-" + context.executorID();
    }

    /**
     * Spark calls completion listeners however a task ends, and the first one added last. So the task's
     * own listeners can still use its buffers, and the memory is back before the next task gets the slot.
     */
    @Override
    public void onTaskStart() {
        TaskContext task = TaskContext.get();
        long id = task.taskAttemptId();
        List<TaskScope> scopes = poolsOf(task).stream()
                .map(pool -> new TaskScope(pool, id, pool.admission.ticket(task.stageId(), task::isInterrupted)))
                .toList();
        scopesByTask.put(id, scopes);
        // The tasks of a barrier stage must all run at once.
        if (!(task instanceof BarrierTaskContext)) {
            task.addTaskFailureListener((TaskFailureListener) (failed, cause) -> {
                if (Failures.isOutOfMemory(cause)) {
                    scopes.forEach(TaskScope::noteCrowdedOut);
                }
            });
        }
        TaskCompletionListener reclaim = ended -> {
            scopesByTask.remove(id);
            endAll(scopes.iterator());
        };
        task.addTaskCompletionListener(reclaim);
    }

    /** A scope that stayed open would keep other tasks waiting, so one GPU's failure must not stop the rest. */
    private static void endAll(Iterator<TaskScope> scopes) {
        if (scopes.hasNext()) {
            try {
                scopes.next().end();
            } finally {
                endAll(scopes);
            }
        }
    }

    /** It exits before the driver hears of the failure, which would otherwise send the task here again. */
    @Override
    public void onTaskFailed(TaskFailedReason reason) {
        Optional<GpuDriverException> fatal = reason instanceof ExceptionFailure failure
                && failure.exception().isDefined() ? Failures.fatalIn(failure.exception().get()) : Optional.empty();
        for (MeteredPool metered : pools) {
            fatal = fatal.or(() -> Failures.fatalOn(metered.pool));
        }
        if (fatal.isPresent() && isLocal) {
            LOG.error("A fatal CUDA error has made the GPU unusable until this application restarts", fatal.get());
        } else if (fatal.isPresent()) {
            LOG.error("Ending this executor, because every later task would fail after a fatal CUDA error. "
                    + "The task failed with: " + reason.toErrorString(), fatal.get());
            System.exit(FATAL_ERROR_EXIT_CODE);
        }
    }

    private List<MeteredPool> poolsOf(TaskContext task) {
        List<String> addresses = Gpu.addressesIn(task.resourcesJMap());
        if (addresses.isEmpty()) {
            return pools.size() == 1 ? pools : List.of();
        }
        return addresses.stream().distinct()
                .flatMap(address -> pools.stream().filter(pool -> pool.gpu.address().equals(address))).toList();
    }

    /** The scopes of the calling thread's task: at least one. */
    static List<TaskScope> currentScopes() {
        TaskContext task = TaskContext.get();
        if (task == null) {
            throw new IllegalStateException("this thread is not running a Spark task: "
                    + "get the scope on the task's own thread, and pass it to the others");
        }
        ExecutorPools executor = running;
        if (executor == null) {
            throw new IllegalStateException("the lazyfree plugin is not running on this executor: "
                    + "add " + LazyFreePlugin.class.getName() + " to spark.plugins");
        }
        List<TaskScope> scopes = executor.scopesByTask.get(task.taskAttemptId());
        if (scopes == null) {
            throw TaskScope.hasEnded(task.taskAttemptId());
        }
        if (scopes.isEmpty()) {
            throw new IllegalStateException(executor.pools.isEmpty()
                    ? "Spark assigned this executor no GPU: set spark.executor.resource.gpu.amount, "
                            + "or choose one with spark.lazyfree.device"
                    : "this executor has " + executor.pools.size() + " GPUs, and Spark assigned the task none of them: "
                            + "set spark.task.resource.gpu.amount");
        }
        return scopes;
    }

    @Override
    public void shutdown() {
        if (running == this) {
            running = null;
        }
        pools.forEach(MeteredPool::close);
    }
}
