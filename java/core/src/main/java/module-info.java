/** A GPU memory pool and a lazy-free cache that need only the CUDA driver. */
module io.lazyfree {
    requires static org.jspecify;
    requires static java.management;
    requires static jdk.jfr;

    exports io.lazyfree;
    exports io.lazyfree.tasks;
}
