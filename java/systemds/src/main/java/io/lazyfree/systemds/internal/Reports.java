package io.lazyfree.systemds.internal;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;

/** The lines that follow SystemDS's own statistics. */
public final class Reports {
    private static final List<Supplier<String>> SOURCES = new CopyOnWriteArrayList<>();

    private Reports() {}

    public static void add(Supplier<String> source) {
        SOURCES.add(source);
    }

    /** The agent passes the result of {@code Statistics.display} through this. */
    public static String appendTo(String statistics) {
        StringBuilder text = new StringBuilder(statistics);
        for (Supplier<String> source : SOURCES) {
            text.append(source.get());
        }
        return text.toString();
    }
}
