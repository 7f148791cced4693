package org.apache.sysds.runtime.instructions.gpu.context;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.jcuda.internal.Fields;
import io.lazyfree.systemds.internal.AgentOptions;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.jar.JarFile;
import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.utils.GPUStatistics;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.commons.ClassRemapper;
import org.objectweb.asm.commons.SimpleRemapper;

/** Our class beside the stock one, which is taken from SystemDS's jar and given another name. */
class DifferentialTest {
    private static final String DOUBLE_FREE = "GPU : Internal state corrupted, double free";

    private static Class<?> stockClass;

    private final Set<Pointer> freedByOurs = new HashSet<>();
    private final Set<Pointer> freedByStock = new HashSet<>();
    private final Lazy ours = create(GPULazyCudaFreeMemoryManager.class, freedByOurs);
    private final Lazy stock = create(stockClass, freedByStock);
    private final Map<Pointer, Long> cached = new HashMap<>();

    interface Lazy {
        Pointer getRmvarPointer(String opcode, long size);

        Pointer getRmvarPointerMinSize(String opcode, long size);

        void add(long size, Pointer pointer);

        void removeIfPresent(long size, Pointer pointer);

        void clearAll();

        Set<Pointer> getAllPointers();

        int getNumPointers();

        long getTotalMemoryAllocated();
    }

    @BeforeAll
    static void loadStockClass() throws IOException, IllegalAccessException {
        String name = GPULazyCudaFreeMemoryManager.class.getName().replace('.', '/');
        try (JarFile jar = new JarFile(System.getProperty("systemds.jar"))) {
            ClassWriter writer = new ClassWriter(0);
            new ClassReader(jar.getInputStream(jar.getEntry(name + ".class")))
                    .accept(new ClassRemapper(writer, new SimpleRemapper(name, name + "Stock")), 0);
            stockClass = MethodHandles.lookup().defineClass(writer.toByteArray());
        }
    }

    private static Lazy create(Class<?> type, Set<Pointer> freed) {
        AgentOptions.parse("").makeCurrent();
        GPUContextPool.initialized = true;
        DMLScript.GPU_MEMORY_ALLOCATOR = "unified_memory";
        DMLScript.STATISTICS = true;
        GPUMemoryManager manager = new GPUMemoryManager(null) {
            @Override
            public void guardedCudaFree(Pointer pointer) {
                assertThat(freed.add(pointer)).isTrue();
            }
        };
        try {
            Object target = type.getConstructor(GPUMemoryManager.class).newInstance(manager);
            return (Lazy) Proxy.newProxyInstance(Lazy.class.getClassLoader(), new Class<?>[] {Lazy.class},
                    (proxy, method, arguments) -> {
                        try {
                            return type.getMethod(method.getName(), method.getParameterTypes())
                                    .invoke(target, arguments);
                        } catch (InvocationTargetException e) {
                            throw e.getCause();
                        }
                    });
        } catch (ReflectiveOperationException e) {
            throw new AssertionError(e);
        }
    }

    @ParameterizedTest
    @ValueSource(longs = {1, 2, 3, 4, 5, 6})
    void bothGiveTheSameAnswersToRandomOperations(long seed) {
        Random random = new Random(seed);
        for (int step = 0; step < 4000; step++) {
            long size = random.nextInt(10 * (int) seed) * 8L;
            long address = random.nextInt(1, 200) * 256L;
            Pointer pointer = address % 7 == 0 ? new CUdeviceptr() : new Pointer();
            Fields.fill(pointer, address);
            int operation = random.nextInt(400);
            if (operation < 200) {
                add(size, pointer);
            } else if (operation < 340) {
                take(size, operation % 2 == 0);
            } else if (operation < 399) {
                long claimed = random.nextBoolean() ? cached.getOrDefault(pointer, size) : size;
                ours.removeIfPresent(claimed, pointer);
                stock.removeIfPresent(claimed, pointer);
                cached.remove(pointer, claimed);
            } else {
                clearAll();
            }
            assertThat(ours.getAllPointers()).isEqualTo(stock.getAllPointers()).isEqualTo(cached.keySet());
            assertThat(ours.getNumPointers()).isEqualTo(cached.size());
            assertThat(ours.getTotalMemoryAllocated()).isEqualTo(cached.values().stream().mapToLong(it -> it).sum());
        }
    }

    private void add(long size, Pointer pointer) {
        for (Lazy lazy : new Lazy[] {ours, stock}) {
            if (cached.containsKey(pointer)) {
                assertThatThrownBy(() -> lazy.add(cached.get(pointer), pointer))
                        .isExactlyInstanceOf(RuntimeException.class).hasMessage(DOUBLE_FREE);
            } else {
                lazy.add(size, pointer);
            }
        }
        cached.putIfAbsent(pointer, size);
    }

    private void take(long size, boolean exact) {
        long before = GPUStatistics.cudaAllocReuseCount.sum();
        Pointer mine = exact ? ours.getRmvarPointer("op", size) : ours.getRmvarPointerMinSize("op", size);
        long counted = GPUStatistics.cudaAllocReuseCount.sum() - before;
        Pointer theirs = exact ? stock.getRmvarPointer("op", size) : stock.getRmvarPointerMinSize("op", size);
        assertThat(GPUStatistics.cudaAllocReuseCount.sum() - before).isEqualTo(2 * counted);
        assertThat(mine == null).isEqualTo(theirs == null);
        if (mine != null) {
            // Either may choose any pointer of the size, so the stock class is brought in line with ours.
            long found = cached.get(theirs);
            assertThat(cached.remove(mine)).isEqualTo(found);
            stock.add(found, theirs);
            stock.removeIfPresent(found, mine);
        }
    }

    private void clearAll() {
        ours.clearAll();
        stock.clearAll();
        assertThat(freedByOurs).isEqualTo(freedByStock).isEqualTo(cached.keySet());
        freedByOurs.clear();
        freedByStock.clear();
        cached.clear();
    }

    @Test
    void theThreeFaultsOfTheStockClassAreCorrected() {
        for (Lazy lazy : new Lazy[] {ours, stock}) {
            lazy.add(64, Fields.fill(new Pointer(), 0x100));
            lazy.add(64, Fields.fill(new Pointer(), 0x200));
        }
        assertThat(new int[] {stock.getNumPointers(), ours.getNumPointers()}).containsExactly(1, 2);
        assertThat(new long[] {stock.getTotalMemoryAllocated(), ours.getTotalMemoryAllocated()})
                .containsExactly(64, 128);
        stock.add(72, Fields.fill(new Pointer(), 0x100));
        assertThatThrownBy(() -> ours.add(72, Fields.fill(new Pointer(), 0x100))).hasMessage(DOUBLE_FREE);
    }
}
