/** A GPU memory pool and a lazy-free cache that need only the CUDA driver. */
@SuppressWarnings("module") // The add-ons are compiled later.
module io.lazyfree {
    requires static org.jspecify;
    requires static java.logging;
    requires static java.management;
    requires static jdk.jfr;

    exports io.lazyfree;
    exports io.lazyfree.tasks;
    exports io.lazyfree.internal.adapters to io.lazyfree.onnxruntime, io.lazyfree.pytorch;
    exports io.lazyfree.internal.jni to io.lazyfree.onnxruntime, io.lazyfree.pytorch;
}
