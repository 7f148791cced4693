package io.lazyfree.internal;

/**
 * The base of a public type that only checks arguments, and delegates to an internal object. Through it the two public
 * packages can take each other's types, with no public member for that.
 *
 * @param <T> the internal object
 */
public abstract class Facade<T> {
    final T inner;

    protected Facade(T inner) {
        this.inner = inner;
    }
}
