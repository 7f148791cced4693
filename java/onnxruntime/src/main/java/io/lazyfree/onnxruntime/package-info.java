/** Makes ONNX Runtime's sessions allocate from a lazyfree pool. */
@NullMarked
package io.lazyfree.onnxruntime;

import org.jspecify.annotations.NullMarked;
