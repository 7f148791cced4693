package io.lazyfree.tools.report;

import io.lazyfree.TagUsage;
import io.lazyfree.tools.text.Text;
import java.util.ArrayList;
import java.util.List;

/** Live blocks by tag as a short table. */
final class Holders {
    private static final int LISTED = 10;

    record Row(String tag, String size, String share, long blocks) {}

    private Holders() {}

    /** Takes the largest first. Those beyond {@code count} share one more entry. */
    static List<TagUsage> largest(List<TagUsage> holders, int count) {
        if (holders.size() <= count + 1) {
            return holders;
        }
        List<TagUsage> rest = holders.subList(count, holders.size());
        List<TagUsage> listed = new ArrayList<>(holders.subList(0, count));
        listed.add(new TagUsage("(" + Text.count(rest.size(), "other tag") + ")",
                rest.stream().mapToLong(TagUsage::bytes).sum(), rest.stream().mapToLong(TagUsage::blocks).sum()));
        return listed;
    }

    static List<Row> rows(List<TagUsage> holders) {
        long all = holders.stream().mapToLong(TagUsage::bytes).sum();
        List<TagUsage> listed = largest(holders, LISTED);
        return listed.stream().map(holder -> new Row(Text.printable(holder.tag()), Text.size(holder.bytes()),
                Text.percent(holder.bytes(), all), holder.blocks())).toList();
    }

    static List<String> lines(List<TagUsage> holders) {
        return rows(holders).stream().map(row -> String.format(
                "  %11s %7s %15s  %s", row.size(), row.share(), Text.count(row.blocks(), "block"), row.tag())).toList();
    }
}
