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

    /** Takes the largest first. The smallest share the last row. */
    static List<Row> rows(List<TagUsage> holders) {
        long all = holders.stream().mapToLong(TagUsage::bytes).sum();
        List<TagUsage> listed = holders;
        if (holders.size() > LISTED + 1) {
            List<TagUsage> rest = holders.subList(LISTED, holders.size());
            listed = new ArrayList<>(holders.subList(0, LISTED));
            listed.add(new TagUsage("(" + Text.count(rest.size(), "other tag") + ")",
                    rest.stream().mapToLong(TagUsage::bytes).sum(), rest.stream().mapToLong(TagUsage::blocks).sum()));
        }
        return listed.stream().map(holder -> new Row(Text.printable(holder.tag()), Text.size(holder.bytes()),
                Text.percent(holder.bytes(), all), holder.blocks())).toList();
    }

    static List<String> lines(List<TagUsage> holders) {
        return rows(holders).stream().map(row -> String.format(
                "  %11s %7s %15s  %s", row.size(), row.share(), Text.count(row.blocks(), "block"), row.tag())).toList();
    }
}
