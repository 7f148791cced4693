package io.lazyfree.systemds;

/** Class names in the JVM's internal form. The agent must not load these classes by mentioning them. */
final class Names {
    static final String PACKAGE = "org/apache/sysds/runtime/instructions/gpu/context/";
    static final String MANAGER = PACKAGE + "GPUMemoryManager";
    static final String LAZY_MANAGER = PACKAGE + "GPULazyCudaFreeMemoryManager";
    static final String ALLOCATOR = PACKAGE + "GPUMemoryAllocator";
    static final String STOCK_ALLOCATOR = PACKAGE + "CudaMemoryAllocator";
    static final String STATISTICS = "org/apache/sysds/utils/Statistics";

    static final String OUR_ALLOCATOR = PACKAGE + "LazyFreeAllocator";
    static final String OUR_POINTERS = PACKAGE + "LazyFreePointers";
    static final String REPORTS = "io/lazyfree/systemds/internal/Reports";

    private Names() {}
}
