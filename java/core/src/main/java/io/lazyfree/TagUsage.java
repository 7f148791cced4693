package io.lazyfree;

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
    static List<TagUsage> decode(long[] numbers, int from) {
        List<TagUsage> usage = new ArrayList<>();
        for (int i = from; i < numbers.length; i += 3) {
            usage.add(new TagUsage(Native.tagName((int) numbers[i]), numbers[i + 1], numbers[i + 2]));
        }
        return List.copyOf(usage);
    }
}
