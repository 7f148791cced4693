package io.lazyfree.internal.buffers;

/** Shows tests what views and scopes keep to their own package. */
public final class Blocks {
    private Blocks() {}

    public static Object of(View view) {
        return view.block;
    }

    public static void adopt(Scope scope, View view) {
        scope.adopt(view);
    }
}
