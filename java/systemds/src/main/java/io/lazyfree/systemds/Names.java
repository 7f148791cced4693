package io.lazyfree.systemds;

import java.util.List;

/** Class names in the JVM's internal form. The agent must not load these classes by mentioning them. */
final class Names {
    static final String ENGINE = "org/apache/sysds/";
    static final String PACKAGE = ENGINE + "runtime/instructions/gpu/context/";
    static final String SCRIPT = ENGINE + "api/DMLScript";
    static final String MANAGER = PACKAGE + "GPUMemoryManager";
    static final String LAZY_MANAGER = PACKAGE + "GPULazyCudaFreeMemoryManager";
    static final String CPU_INSTRUCTION = ENGINE + "runtime/instructions/cp/CPInstruction";
    static final String ALLOCATOR = PACKAGE + "GPUMemoryAllocator";
    static final String STOCK_ALLOCATOR = PACKAGE + "CudaMemoryAllocator";
    static final String STATISTICS = ENGINE + "utils/Statistics";
    static final String CONTEXT = PACKAGE + "GPUContext";

    static final String OUR_ALLOCATOR = PACKAGE + "LazyFreeAllocator";
    static final String BLOCKS = PACKAGE + "LazyFreeBlocks";
    static final String CELLWISE = PACKAGE + "LazyFreeCellwise";
    static final String DNN = PACKAGE + "LazyFreeDnn";
    static final String FALLBACK = PACKAGE + "LazyFreeFallback";
    static final String KERNELS = PACKAGE + "LazyFreeKernels";
    static final String LINEAGE = PACKAGE + "LazyFreeLineage";
    static final String LOOPS = PACKAGE + "LazyFreeLoops";
    static final String MAGNITUDES = PACKAGE + "LazyFreeMagnitudes";
    static final String OPERANDS = PACKAGE + "LazyFreeOperands";
    static final String PLANS = PACKAGE + "LazyFreePlans";
    static final String PRODUCTS = PACKAGE + "LazyFreeProducts";
    static final String SHAPES = PACKAGE + "LazyFreeShapes";
    static final String SOLVER = PACKAGE + "LazyFreeSolver";
    static final String TRANSFERS = PACKAGE + "LazyFreeTransfers";
    static final String UNCACHED = PACKAGE + "LazyFreeUncached";
    static final String VALUES = PACKAGE + "LazyFreeValues";
    /** Building the agent's jar moves the class, and changes this name with it. */
    static final String POINTERS = "io/lazyfree/jcuda/internal/Fields";
    static final String REPORTS = "io/lazyfree/systemds/internal/Reports";

    /** Our classes that must see SystemDS or its JCuda, apart from the one that takes a stock class's name. */
    static final List<String> HELPERS = List.of(OUR_ALLOCATOR, BLOCKS, CELLWISE, DNN, FALLBACK, KERNELS, LINEAGE,
            LOOPS, MAGNITUDES, OPERANDS, PLANS, POINTERS, PRODUCTS, SHAPES, SOLVER, TRANSFERS, UNCACHED, VALUES);

    private Names() {}
}
