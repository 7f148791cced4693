package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.jni.Native;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * A name for what an allocation is for, such as an opcode. Out-of-memory and leak reports group blocks by tag.
 *
 * <p>Look a tag up once and keep it, since passing it costs nothing. A tag works with every pool.
 */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class AllocationTag extends Facade<Tag> {
    static final AllocationTag NONE = new AllocationTag(Tag.NONE);

    private static final Map<String, AllocationTag> BY_NAME = new ConcurrentHashMap<>();

    private AllocationTag(Tag tag) {
        super(tag);
    }

    static AllocationTag of(Tag tag) {
        return tag == Tag.NONE ? NONE : of(tag.name());
    }

    /**
     * Returns the tag with this name, creating it on first use.
     *
     * @param name any text
     * @return the same tag for the same name
     * @throws IllegalArgumentException if the process already has 65,535 tags
     */
    public static AllocationTag of(String name) {
        Native.load();
        return BY_NAME.computeIfAbsent(name, key -> new AllocationTag(new Tag(Native.tagNamed(key), key)));
    }

    /** {@return the tag's name} */
    @Override
    public String toString() {
        return Facades.unwrap(this).name();
    }
}
