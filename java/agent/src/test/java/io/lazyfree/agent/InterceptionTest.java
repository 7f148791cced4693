package io.lazyfree.agent;

import static io.lazyfree.agent.Library.FIRST;
import static io.lazyfree.agent.Library.NCCL;
import static io.lazyfree.agent.Library.SECOND;
import static io.lazyfree.agent.Library.XGBOOST;
import static io.lazyfree.agent.Library.ask;
import static io.lazyfree.agent.Library.load;
import static io.lazyfree.agent.Library.memory;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import java.lang.management.ManagementFactory;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.management.JMException;
import javax.management.ObjectName;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each test has a static method of {@link Job} call the stand-in driver, in a JVM of its own. */
class InterceptionTest {
    @ParameterizedTest
    @ValueSource(strings = {"plainBlocks", "pitchedBlocks", "streamOrderedBlocks", "everyWayToAnEntryPoint", "queries",
        "whatThePoolCannotServe", "captures", "reset", "resetWithAStreamOrderedBlock", "idleMemoryIsFree",
        "aNativeThreadComesFirst"})
    void aLibraryCannotTell(String job) {
        assertThat(new Jvm().run(Job.class, job)).containsExactly("serving first");
    }

    @Test
    void theLimitHoldsForAllAndShowsInTheFreeFigure() {
        assertThat(new Jvm().options("limit=64m").run(Job.class, "limit"))
                .containsExactly("serving first", "serving second");
    }

    @Test
    void librariesAreToldApartBehindASharedRuntime() {
        assertThat(new Jvm().options("exclude=other+/opt/libSecond.so.1").run(Job.class, "callers")).containsExactly(
                "serving first", "leaving second to the driver", "leaving nccl to the driver", "serving xgboost4j");
    }

    @Test
    void withSeveralGpusEachHasAPoolThatItsPeersReachAndXgboostIsLeftAlone() {
        assertThat(new Jvm().variable("STAND_IN_GPUS", "paged").run(Job.class, "severalGpus"))
                .containsExactly("serving first", "leaving xgboost4j to the driver");
    }

    @Test
    void theOptionDeviceLeavesTheOtherGpusAlone() {
        assertThat(new Jvm().variable("STAND_IN_GPUS", "paged").options("device=1").run(Job.class, "onlyGpuOne"))
                .containsExactly("serving first");
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "plainSegments=true", "strategy=eager", "strategy=driver_pool"})
    void anIpcHandleIsRefusedWhateverLiesUnderTheBlock(String options) {
        assertThat(new Jvm().options(options).run(Job.class, "ipc")).hasSize(3).last().asString()
                .contains("WARNING", "another process", "exclude");
    }

    /** This test and the next are idle for the 3 s that a call waits for Java, so the others run meanwhile. */
    @Test
    @Execution(ExecutionMode.CONCURRENT)
    void aLibraryMayAllocateWhileItIsBeingLoaded() {
        assertThat(new Jvm().run(Job.class, "initialiser")).endsWith("serving first");
    }

    @Test
    @Execution(ExecutionMode.CONCURRENT)
    void aThreadThatOutlastsTheJvmMayResetTheGpu() {
        assertThat(new Jvm().run(Job.class, "resetAtExit")).containsExactly("serving first");
    }

    @Test
    void aDoubleFreeLeavesTheBlocksSegmentAlone() {
        assertThat(new Jvm().options("plainSegments=true").run(Job.class, "doubleFree"))
                .containsExactly("serving first");
    }

    @Test
    void noWorkMeetsAPageThatSleepOrWakeIsReplacing() {
        assertThat(new Jvm().options("jmxName=job").run(Job.class, "sleepUnderLoad")).containsExactly("serving first");
    }

    @Test
    void aLibraryOverflowsToTheHost() {
        assertThat(new Jvm().options("limit=32m,overflow=64m").run(Job.class, "overflow"))
                .containsExactly("serving first");
    }

    static final class Job {
        private static final long MIB = 1 << 20;
        private static final long STREAM = 0x1000;
        private static final long OTHER_STREAM = 0x2000;
        private static final int INVALID_VALUE = 1;
        private static final int OUT_OF_MEMORY = 2;
        private static final long CONTEXT = Library.useGpu(0);

        private static GpuPool pool() {
            return LazyFreeAgent.pool(0);
        }

        private static boolean isServed(long block) {
            return ask("is_the_drivers_own", block) == 0;
        }

        private static boolean isBusy(long stream) {
            return ask("is_busy", stream) != 0;
        }

        static void plainBlocks() {
            for (long bytes = 1; bytes < 64 * MIB; bytes = 3 * bytes + 1) {
                // Java's blocks leave their neighbours off the driver's alignment.
                pool().allocate(bytes + 256);
                ask("launch", STREAM);
                long block = FIRST.allocate(bytes);
                assertThat(isServed(block) && isBusy(STREAM)).isTrue();
                assertThat(block % 512).isZero();
                assertThat(ask("is_cleared", block, bytes)).isOne();
                assertThat(FIRST.call("cuMemFree_v2", block)).isZero();
                assertThat(isBusy(STREAM)).isFalse();
                assertThat(FIRST.call("cuMemFree_v2", block)).isEqualTo(INVALID_VALUE);
            }
            assertThat(pool().liveByTag().toString()).doesNotContain("first");
        }

        static void pitchedBlocks() {
            long pitch = memory();
            long block = FIRST.get("cuMemAllocPitch_v2", pitch, 700, 33, 4);
            assertThat(load(pitch)).isEqualTo(1024);
            assertThat(pool().sizeOf(block)).isEqualTo(33 * 1024);
            assertThat(FIRST.call("cuMemAllocPitch_v2", memory(), pitch, 700, 33, 3)).isEqualTo(INVALID_VALUE);
        }

        static void streamOrderedBlocks() {
            long own = FIRST.get("cuMemPoolCreate", memory(1, 1));
            int waits = ask("waits_for_the_device");
            long block = FIRST.get("cuMemAllocAsync", 8 * MIB, STREAM);
            ask("launch", STREAM);
            assertThat(FIRST.call("cuMemFreeAsync", block, STREAM)).isZero();
            assertThat(FIRST.get("cuMemAllocFromPoolAsync", 8 * MIB, own, STREAM)).isEqualTo(block);
            assertThat(FIRST.call("cuMemFreeAsync", block, STREAM)).isZero();
            assertThat(List.of(FIRST.allocate(8 * MIB), FIRST.get("cuMemAllocAsync", 8 * MIB, OTHER_STREAM)))
                    .doesNotContain(block).allMatch(Job::isServed);
            // Its caller has waited, so a plain free of such a block does not.
            assertThat(FIRST.call("cuMemFree_v2", FIRST.get("cuMemAllocAsync", MIB, OTHER_STREAM))).isZero();
            assertThat(FIRST.call("cuMemFreeAsync", FIRST.allocate(MIB), STREAM)).isZero();
            assertThat(isBusy(STREAM)).isTrue();
            assertThat(ask("waits_for_the_device")).isEqualTo(waits);

            // In the per-thread forms, 0 is the stream whose handle is 2.
            long perThread = FIRST.get("cuMemAllocFromPoolAsync_ptsz", 16 * MIB, own, 0);
            ask("launch", 2);
            assertThat(FIRST.call("cuMemFreeAsync_ptsz", perThread, 0)).isZero();
            assertThat(FIRST.get("cuMemAllocAsync", 16 * MIB, 0)).isNotEqualTo(perThread);
            assertThat(FIRST.get("cuMemAllocAsync_ptsz", 16 * MIB, 0)).isEqualTo(perThread);
        }

        private static long lookUp(long with, String name, long flags) {
            long found = memory();
            assertThat((int) FIRST.callAt(with, Library.text(name), found, 13000, flags, 0)).isZero();
            return load(found);
        }

        static void everyWayToAnEntryPoint() {
            long lookUp = lookUp(Library.entryPoint("cuGetProcAddress_v2"), "cuGetProcAddress", 0);
            String path = System.getProperty("stand.ins") + "/libcuda.so";
            for (long allocate : List.of(lookUp(lookUp, "cuMemAlloc", 0), Library.symbol(path, "cuMemAlloc_v2"),
                    lookUp(lookUp, "cuMemAllocAsync", 0), lookUp(lookUp, "cuMemAllocAsync", 2))) {
                long block = memory();
                assertThat((int) FIRST.callAt(allocate, block, MIB, 0)).isZero();
                assertThat(pool().sizeOf(load(block))).isEqualTo(MIB);
            }
            assertThat(lookUp(lookUp, "cuStreamQuery", 0)).isEqualTo(Library.entryPoint("cuStreamQuery"));
            assertThat(lookUp(lookUp, "cuNoSuchThing", 0)).isZero();
        }

        private static List<Long> attributes(long address, int first, int second) {
            long[] outputs = {memory(), memory()};
            assertThat(FIRST.call("cuPointerGetAttributes", 2, memory(first | (long) second << 32), memory(outputs),
                    address)).isZero();
            assertThat(FIRST.get("cuPointerGetAttribute", second, address)).isEqualTo(load(outputs[1]));
            return List.of(load(outputs[0]), load(outputs[1]));
        }

        static void queries() {
            long before = FIRST.allocate(1000);
            long block = FIRST.allocate(100 * MIB + 4);
            long ordered = FIRST.get("cuMemAllocAsync", 5000, STREAM);
            long size = memory();
            assertThat(FIRST.get("cuMemGetAddressRange_v2", size, block + 100 * MIB)).isEqualTo(block);
            assertThat(load(size)).isEqualTo(100 * MIB + 4);
            assertThat(attributes(block + 9, 11, 12)).containsExactly(block, 100 * MIB + 4);
            assertThat(attributes(block, 1, 17)).containsExactly(CONTEXT, 0L);
            assertThat(attributes(ordered, 1, 17)).containsExactly(0L, FIRST.get("cuDeviceGetDefaultMemPool", 0));
            assertThat(attributes(block, 2, 9)).containsExactly(2L, 0L);
            assertThat(attributes(block, 8, 13)).containsExactly(77L, 77L);
            assertThat(attributes(block, 7, 7)).isNotEqualTo(attributes(before, 7, 7));
            assertThat(attributes(before + 1000, 11, 12)).containsExactly(77L, 77L);
        }

        static void whatThePoolCannotServe() {
            long exportable = FIRST.get("cuMemPoolCreate", memory(1 | 1L << 32, 1));
            long onHost = FIRST.get("cuMemPoolCreate", memory(1, 3));
            long capped = FIRST.get("cuMemPoolCreate", memory(1, 1, 0, MIB));
            for (long special : List.of(exportable, onHost, capped)) {
                long block = FIRST.get("cuMemAllocFromPoolAsync", MIB, special, STREAM);
                assertThat(isServed(block)).isFalse();
                assertThat(FIRST.call("cuMemFreeAsync", block, STREAM)).isZero();
            }
            assertThat(FIRST.call("cuMemAlloc_v2", memory(), 0)).isEqualTo(INVALID_VALUE);
            assertThat(FIRST.call("cuMemAlloc_v2", 0, MIB)).isEqualTo(INVALID_VALUE);
            assertThat(FIRST.call("cuMemAlloc_v2", memory(), -1)).isEqualTo(OUT_OF_MEMORY);
            long served = FIRST.allocate(MIB);

            FIRST.get("cuCtxCreate_v2", 0, 0);
            long foreignStream = FIRST.get("cuStreamCreateWithPriority", 1, 0);
            long foreign = FIRST.allocate(MIB);
            assertThat(isServed(foreign)).isFalse();
            FIRST.get("cuCtxPopCurrent_v2");
            assertThat(FIRST.call("cuMemFree_v2", foreign)).isZero();
            assertThat(isServed(FIRST.get("cuMemAllocAsync", MIB, foreignStream))).isFalse();
            ask("launch", foreignStream);
            assertThat(FIRST.call("cuMemFreeAsync", served, foreignStream)).isZero();
            assertThat(isBusy(foreignStream)).isFalse();
            assertThat(pool().stats().liveBytes()).isZero();
        }

        static void captures() {
            long block = FIRST.allocate(MIB);
            ask("launch", OTHER_STREAM);
            assertThat(FIRST.call("cuStreamBeginCapture_v2", STREAM, 2)).isZero();
            assertThat(isServed(FIRST.get("cuMemAllocAsync", MIB, STREAM))).isFalse();
            assertThat(isServed(FIRST.allocate(16 * MIB))).isTrue();
            assertThat(FIRST.call("cuMemFree_v2", block)).isZero();
            assertThat(isBusy(OTHER_STREAM)).isFalse();
            assertThat(FIRST.call("cuStreamEndCapture", STREAM, memory())).isZero();
        }

        static void reset() {
            long block = FIRST.allocate(500 * MIB);
            GpuPool before = pool();
            assertThat(FIRST.call("cuDevicePrimaryCtxReset_v2", 0)).isZero();
            assertThat(before.isClosed()).isTrue();
            assertThat(FIRST.call("cuMemFree_v2", block)).isEqualTo(INVALID_VALUE);
            assertThat(pool().sizeOf(FIRST.allocate(800 * MIB))).isEqualTo(800 * MIB);
        }

        static void idleMemoryIsFree() {
            long all = FIRST.freeBytes();
            long block = FIRST.allocate(600 * MIB);
            assertThat(FIRST.freeBytes()).isEqualTo(all - 600 * MIB);
            FIRST.call("cuMemFree_v2", block);
            assertThat(FIRST.freeBytes()).isEqualTo(all);
            assertThat(pool().deviceFreeBytes()).isLessThanOrEqualTo(all - 600 * MIB);
            // The pool keeps a headroom, so only the driver can give all of it.
            assertThat(isServed(FIRST.allocate(all))).isFalse();
        }

        static void aNativeThreadComesFirst() {
            long block = FIRST.allocateOnNativeThread(CONTEXT, MIB);
            assertThat(pool().sizeOf(block)).isEqualTo(MIB);
        }

        static void limit() {
            long total = memory();
            assertThat(FIRST.get("cuMemGetInfo_v2", total)).isEqualTo(load(total)).isEqualTo(64 * MIB);
            FIRST.allocate(20 * MIB);
            SECOND.get("cuMemAllocAsync", 10 * MIB, STREAM);
            DeviceBuffer spare = pool().buffer(20 * MIB);
            assertThat(FIRST.freeBytes()).isEqualTo(14 * MIB);
            assertThat(FIRST.call("cuMemAlloc_v2", memory(), 30 * MIB)).isEqualTo(OUT_OF_MEMORY);
            assertThat(pool().liveByTag().toString()).contains("first", "second");
            pool().addSpillHandler(bytes -> {
                spare.close();
                return true;
            });
            assertThat(isServed(FIRST.allocate(30 * MIB))).isTrue();
        }

        static void callers() {
            for (Library library : List.of(FIRST, SECOND, NCCL, XGBOOST)) {
                boolean isServed = library == FIRST || library == XGBOOST;
                assertThat(isServed(library.throughSharedRuntime().allocate(MIB))).isEqualTo(isServed);
                assertThat(isServed(library.get("cuMemAllocAsync", MIB, STREAM))).isEqualTo(isServed);
            }
            assertThat(pool().liveByTag()).hasSize(2);
            // A library that is left alone may free what another has allocated, and gets the pool's idle memory.
            assertThat(NCCL.call("cuMemFree_v2", FIRST.allocate(600 * MIB))).isZero();
            assertThat(isServed(NCCL.allocate(600 * MIB))).isFalse();
        }

        static void severalGpus() {
            long owner = Library.useGpu(2);
            long block = FIRST.allocate(MIB);
            assertThat(LazyFreeAgent.pool(2).sizeOf(block)).isEqualTo(MIB);
            assertThat(ask("users_of", block)).isEqualTo(0b0110);
            assertThat(ask("has_a_context", 1) + ask("has_a_context", 3)).isZero();
            assertThat(isServed(XGBOOST.allocate(MIB))).isFalse();
            Library.useGpu(1);
            long ofPeer = FIRST.get("cuStreamCreateWithPriority", 1, 0);
            assertThat(FIRST.call("cuCtxEnablePeerAccess", owner, 0)).isZero();
            ask("launch", ofPeer);
            Library.useGpu(0);
            assertThat(FIRST.call("cuMemFree_v2", block)).isZero();
            assertThat(isBusy(ofPeer)).isFalse();
            assertThat(LazyFreeAgent.pool(2).stats().liveBytes()).isZero();
        }

        static void onlyGpuOne() {
            assertThat(isServed(FIRST.allocate(MIB))).isFalse();
            Library.useGpu(1);
            assertThat(isServed(FIRST.allocate(MIB))).isTrue();
        }

        static void ipc() {
            FIRST.allocate(MIB);
            long block = FIRST.allocate(MIB);
            assertThat(FIRST.call("cuIpcGetMemHandle", memory(), NCCL.allocate(MIB))).isZero();
            assertThat(FIRST.call("cuIpcGetMemHandle", memory(), block)).isNotZero();
            assertThat(FIRST.call("cuIpcGetMemHandle", memory(), block + 512)).isNotZero();
        }

        /** The stand-in refuses to fill an address that has no page. */
        static void sleepUnderLoad() throws JMException {
            long block = FIRST.allocate(8 * MIB);
            AtomicBoolean isOver = new AtomicBoolean();
            CompletableFuture<Void> work = CompletableFuture.runAsync(() -> {
                Library.useGpu(0);
                while (!isOver.get()) {
                    assertThat(FIRST.call("cuMemsetD8Async", block, 1, 8 * MIB, STREAM)).isZero();
                }
            });
            ObjectName bean = new ObjectName("io.lazyfree:type=GpuPool,name=job-gpu0");
            for (int round = 0; round < 500; round++) {
                ManagementFactory.getPlatformMBeanServer().invoke(bean, "sleep", null, null);
                assertThat(ask("nodes_of", block)).isNotZero();
                ManagementFactory.getPlatformMBeanServer().invoke(bean, "wake", null, null);
            }
            isOver.set(true);
            work.join();
        }

        static void overflow() {
            assertThat(ask("nodes_of", FIRST.allocate(30 * MIB))).isZero();
            assertThat(ask("nodes_of", FIRST.allocate(30 * MIB))).isNotZero();
            assertThat(FIRST.call("cuMemAlloc_v2", memory(), 60 * MIB)).isEqualTo(OUT_OF_MEMORY);
        }

        static void initialiser() {
            System.load(System.getProperty("stand.ins") + "/liblinked.so");
            assertThat(FIRST.call("cuMemFree_v2", load(Library.symbol("liblinked.so", "block")))).isZero();
            long block = FIRST.allocate(1);
            for (; !isServed(block); block = FIRST.allocate(1)) {
                FIRST.call("cuMemFree_v2", block);
            }
        }

        static void resetAtExit() {
            FIRST.allocate(MIB);
            Library.resetAtExit(Library.entryPoint("cuDevicePrimaryCtxReset_v2"));
            System.exit(0);
        }

        static void resetWithAStreamOrderedBlock() {
            long block = FIRST.get("cuMemAllocAsync", MIB, STREAM);
            FIRST.allocate(600 * MIB);
            assertThat(FIRST.call("cuDevicePrimaryCtxReset_v2", 0)).isZero();
            assertThat(isServed(FIRST.allocate(600 * MIB))).isTrue();
            assertThat(ask("users_of", block)).isOne();
            assertThat(FIRST.call("cuMemFreeAsync", block, OTHER_STREAM)).isZero();
        }

        static void doubleFree() {
            long first = FIRST.allocate(1024);
            long second = FIRST.allocate(1024);
            assertThat(FIRST.get("cuMemGetAddressRange_v2", memory(), second + 1024)).isEqualTo(first);
            assertThat(FIRST.call("cuMemFree_v2", first)).isZero();
            assertThat(FIRST.call("cuMemFree_v2", first)).isEqualTo(INVALID_VALUE);
            assertThat(ask("is_the_drivers_own", second)).isOne();
        }
    }
}
