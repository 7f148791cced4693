package io.lazyfree;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Says who an allocation is for, such as an opcode, in out-of-memory and leak reports.
 *
 * <p>Look a tag up once and keep it: passing it costs nothing. Tags work with every pool.
 */
public final class AllocationTag {
    static final AllocationTag NONE = new AllocationTag("untagged", 0);

    private static final Map<String, AllocationTag> BY_NAME = new ConcurrentHashMap<>();

    final int id;
    private final String name;

    private AllocationTag(String name, int id) {
        this.name = name;
        this.id = id;
    }

    /**
     * Returns the tag with this name, creating it on first use.
     *
     * @param name any text
     * @return the same tag for the same name
     * @throws IllegalArgumentException beyond 65,535 names
     */
    public static AllocationTag of(String name) {
        Native.load();
        return BY_NAME.computeIfAbsent(name, key -> new AllocationTag(key, Native.tagNamed(key)));
    }

    /** {@return the tag's name} */
    @Override
    public String toString() {
        return name;
    }
}
