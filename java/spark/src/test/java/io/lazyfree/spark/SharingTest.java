package io.lazyfree.spark;

import static io.lazyfree.spark.Tasks.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.GpuPool;
import java.io.Serializable;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaFutureAction;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import scala.collection.Iterator;
import scala.reflect.ClassTag;
import scala.runtime.AbstractFunction1;

/** Four slots on one pool of 64 MiB, where a task has Spark's usual four attempts. The timeout only ends a hang. */
@Timeout(600)
class SharingTest {
    private static final long MIB = 1 << 20;

    private static JavaSparkContext spark;
    private static volatile CountDownLatch two;
    private static volatile GpuPool executorsPool;

    @BeforeAll
    static void start() {
        SparkConf conf = Sparks.simulated("local[4,4]").set("spark.lazyfree.limit", "64m");
        spark = new JavaSparkContext(conf.set("spark.lazyfree.max-wait", "1h")
                .set("spark.stage.maxConsecutiveAttempts", "1"));
        tasks(1).foreach(task -> executorsPool = TaskScope.current().pool());
    }

    @AfterAll
    static void stop() {
        spark.close();
    }

    @BeforeEach
    void newMeeting() {
        two = new CountDownLatch(2);
    }

    /** Spark reports a failed job while the tasks that it kills are still running. */
    @AfterEach
    @Timeout(600)
    void nothingIsLeft() throws InterruptedException {
        awaitUntil(() -> executorsPool.stats().liveBytes() == 0 && executorsPool.stats().waiting() == 0);
    }

    private static JavaRDD<Integer> tasks(int count) {
        return spark.parallelize(IntStream.range(0, count).boxed().toList(), count);
    }

    private static void meet() {
        two.countDown();
        try {
            two.await();
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    @Test
    void tasksWaitForEachOther() {
        assertThat(tasks(12).map(task -> {
            TaskScope scope = TaskScope.current();
            scope.buffer(40 * MIB);
            // The first task keeps its memory until another waits for it.
            awaitUntil(() -> two.getCount() < 2 || scope.pool().stats().waiting() > 0);
            two.countDown();
            return TaskContext.get().attemptNumber();
        }).collect()).containsOnly(0);
    }

    @Test
    void workThatCanBeRepeatedNeverFailsItsTask() {
        assertThat(tasks(12).map(task -> TaskScope.current().budget().run(task, it -> List.of(), (scope, it) -> {
            scope.buffer(24 * MIB);
            meet();
            scope.buffer(24 * MIB);
            return TaskContext.get().attemptNumber();
        }).get(0)).collect()).containsOnly(0);
    }

    @Test
    void afterADeadlockFewerTasksRunAtOnceAndNoneFailsTwice() {
        assertThat(tasks(24).map(task -> {
            TaskScope.current().buffer(24 * MIB);
            meet();
            // Stands for a kernel, so that tasks which are admitted together do run into each other.
            TimeUnit.MILLISECONDS.sleep(5);
            TaskScope.current().buffer(24 * MIB);
            return TaskContext.get().attemptNumber();
        }).collect()).containsOnly(0, 1);
    }

    @Test
    void aTaskThatCanNeverFitFailsWithTheReport() {
        assertThatThrownBy(() -> tasks(1).foreach(task -> {
            TaskScope.current().buffer(40 * MIB);
            TaskScope.current().buffer(40 * MIB);
        })).hasMessageContainingAll("limit reached", "\"spark/task ");
    }

    @Test
    void aKilledTaskStopsWaitingWithoutAnInterrupt() throws InterruptedException, ExecutionException {
        spark.sc().setInterruptOnCancel(false);
        JavaFutureAction<Void> holder = tasks(1).foreachAsync(task -> {
            TaskScope.current().buffer(48 * MIB);
            meet();
        });
        awaitUntil(() -> two.getCount() == 1);
        JavaFutureAction<Void> waiter = tasks(1).foreachAsync(task -> TaskScope.current().buffer(48 * MIB));
        awaitUntil(() -> executorsPool.stats().waiting() == 1);
        waiter.cancel(false);
        awaitUntil(() -> executorsPool.stats().waiting() == 0);
        assertThat(holder).isNotDone();
        two.countDown();
        holder.get();
    }

    @Test
    void aBarrierStageThatCannotFitFailsWithoutWaitingOutItsBound() {
        long usual = Watchdog.barrierStallNanos;
        Watchdog.barrierStallNanos = TimeUnit.MILLISECONDS.toNanos(100);
        try {
            assertThatThrownBy(() -> tasks(2).rdd().barrier().mapPartitions(new MeetAtBarrier(), false,
                    ClassTag.<Integer>apply(Integer.class)).count()).hasMessageContaining("timed out after a stall");
        } finally {
            Watchdog.barrierStallNanos = usual;
        }
    }

    private static final class MeetAtBarrier extends AbstractFunction1<Iterator<Integer>, Iterator<Integer>>
            implements Serializable {
        private static final long serialVersionUID = 1L;

        @Override
        public Iterator<Integer> apply(Iterator<Integer> rows) {
            TaskScope.current().buffer(40 * MIB);
            BarrierTaskContext.get().barrier();
            return rows;
        }
    }

    @Test
    void aFatalErrorDoesNotEndADriver() {
        assertThatThrownBy(() -> tasks(1).foreach(task -> {
            throw Tasks.driverError(true);
        })).hasMessageContaining("made up");
        assertThat(Tasks.reportOnce(spark).first().limit()).isEqualTo(64 * MIB);
    }
}
