package io.lazyfree.internal;

/** Not a method of {@link Facade}, or every public type would inherit it. */
public final class Facades {
    private Facades() {}

    public static <T> T unwrap(Facade<T> facade) {
        return facade.inner;
    }
}
