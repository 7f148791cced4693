package io.lazyfree.tools.report;

import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.History.Block;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.text.Text;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/** The live blocks at the peak, laid out by address in rows that read like text. */
final class AddressMap {
    private static final int WIDTH = 1000;
    private static final int RIGHT = WIDTH - 10;
    private static final int ROWS = 12;
    private static final int ROW = 28;
    private static final int BAR = 22;
    /** Blocks that would be narrower than this are drawn together, which bounds the page. */
    private static final double NARROWEST = 4;

    /** Blocks drawn as one, at offsets along the map. */
    private record Piece(long start, long end, Block first, long blocks, long bytes) {}

    /** A stretch of addresses that the map skips. */
    private record Cut(long offset, long bytes) {}

    private final List<Piece> pieces = new ArrayList<>();
    private final List<Cut> cuts = new ArrayList<>();
    private final Function<Block, String> origin;
    private final long rowBytes;
    private final long length;
    private final int left;

    AddressMap(History.Peak peak, Function<Block, String> origin) {
        this.origin = origin;
        // Heaps lie gigabytes apart, and drawn to scale would leave nothing else to see.
        long widestGap = Math.max(LimitSearch.STEP, peak.liveBytes() / ROWS);
        List<Block> blocks = peak.blocks();
        long[] starts = new long[blocks.size()];
        long[] gaps = new long[blocks.size()];
        for (int i = 1; i < starts.length; i++) {
            Block before = blocks.get(i - 1);
            gaps[i] = blocks.get(i).address() - before.address() - before.size();
            starts[i] = starts[i - 1] + before.size() + (gaps[i] > widestGap ? 0 : gaps[i]);
        }
        length = starts[starts.length - 1] + blocks.get(starts.length - 1).size();
        rowBytes = roundUp((length + ROWS - 1) / ROWS);
        left = Markup.marginForSizes(rowBytes, length - 1);
        double narrow = NARROWEST * rowBytes / (RIGHT - left);
        for (int i = 0; i < starts.length; i++) {
            if (gaps[i] > widestGap) {
                addCut(new Cut(starts[i], gaps[i]), narrow);
            }
            addBlock(blocks.get(i), starts[i], narrow);
        }
    }

    /** To three significant bits, so that the labels of the rows are round. */
    private static long roundUp(long bytes) {
        long unit = Math.max(1, Long.highestOneBit(bytes) / 4);
        return (bytes + unit - 1) / unit * unit;
    }

    private void addCut(Cut cut, double narrow) {
        int last = cuts.size() - 1;
        if (last >= 0 && cut.offset() - cuts.get(last).offset() < narrow) {
            cuts.set(last, new Cut(cuts.get(last).offset(), cuts.get(last).bytes() + cut.bytes()));
        } else {
            cuts.add(cut);
        }
    }

    private void addBlock(Block block, long start, double narrow) {
        int last = pieces.size() - 1;
        if (last >= 0 && block.size() < narrow && start - pieces.get(last).start() < narrow) {
            Piece open = pieces.get(last);
            pieces.set(last, new Piece(
                    open.start(), start + block.size(), open.first(), open.blocks() + 1, open.bytes() + block.size()));
        } else {
            pieces.add(new Piece(start, start + block.size(), block, 1, block.size()));
        }
    }

    void draw(Markup page) {
        page.add("<p class=\"legend\">").key("live", "A live block (two shades)")
                .key("crowd", "Small blocks; taller is denser").key("gap", "Idle or unmapped")
                .key("cut", "A long gap, left out").add("</p>");
        int rows = (int) ((length + rowBytes - 1) / rowBytes);
        page.openChart(WIDTH, rows * ROW + 4, "Live blocks by address at the peak");
        for (int row = 0; row < rows; row++) {
            page.label(left - Markup.LABEL_GAP, y(row) + 15, "end", Text.size(row * rowBytes));
        }
        span(page, "gap", 0, length, 1, "No live block");
        for (int i = 0; i < pieces.size(); i++) {
            drawPiece(page, pieces.get(i), i % 2 == 0 ? "live" : "other");
        }
        for (Cut cut : cuts) {
            page.box("cut", x(cut.offset() % rowBytes) - 1, y(cut.offset() / rowBytes) - 3, 2, BAR + 6,
                    Text.size(cut.bytes()) + " of addresses left out");
        }
        page.closeChart();
    }

    private void drawPiece(Markup page, Piece piece, String shade) {
        String where = " 0x" + Long.toHexString(piece.first().address());
        String size = Text.size(piece.bytes());
        if (piece.blocks() > 1) {
            span(page, "crowd", piece.start(), piece.end(), (double) piece.bytes() / (piece.end() - piece.start()),
                    piece.blocks() + " blocks, " + size + ", from" + where);
            return;
        }
        span(page, shade, piece.start(), piece.end(), 1, size + " at" + where + ", " + origin.apply(piece.first()));
        // The label goes on the first row that has room for it.
        for (long from = piece.start(); from < piece.end(); from = endOfRow(from)) {
            if (x(Math.min(piece.end(), endOfRow(from)) - from) - left > Markup.widthOf(size) + Markup.LABEL_GAP) {
                page.add("<text class=\"inside\" x=\"%.1f\" y=\"%.1f\">%s</text>",
                        x(from % rowBytes) + 6, y(from / rowBytes) + 15, size);
                return;
            }
        }
    }

    private void span(Markup page, String style, long start, long end, double fill, String tip) {
        double height = Math.max(3, BAR * fill);
        for (long from = start; from < end; from = endOfRow(from)) {
            double width = x(Math.min(end, endOfRow(from)) - from) - left;
            page.box(style, x(from % rowBytes), y(from / rowBytes) + BAR - height, Math.max(1, width), height, tip);
        }
    }

    private long endOfRow(long offset) {
        return (offset / rowBytes + 1) * rowBytes;
    }

    private double x(long offsetInRow) {
        return left + (RIGHT - left) * (double) offsetInRow / rowBytes;
    }

    private static double y(long row) {
        return 4 + row * ROW;
    }
}
