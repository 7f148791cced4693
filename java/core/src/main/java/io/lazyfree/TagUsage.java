package io.lazyfree;

import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.jni.Native;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;

/**
 * The live blocks that share a tag.
 *
 * @param tag the tag's name, or {@code untagged}
 * @param bytes the bytes requested
 * @param blocks the number of blocks
 */
public record TagUsage(String tag, long bytes, long blocks) implements Serializable {
    static List<TagUsage> decode(long[] numbers) {
        List<TagUsage> usage = new ArrayList<>();
        for (Figures row : Figures.rows("TagUsage", numbers)) {
            usage.add(new TagUsage(Native.tagName((int) row.get("tag")), row.get("bytes"), row.get("blocks")));
        }
        return List.copyOf(usage);
    }
}
