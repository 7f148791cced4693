package io.lazyfree.internal.buffers;

/**
 * Who an allocation is for.
 *
 * @param id what native code knows it by
 * @param name what reports call it
 */
public record Tag(int id, String name) {
    public static final Tag NONE = new Tag(0, "untagged");
}
