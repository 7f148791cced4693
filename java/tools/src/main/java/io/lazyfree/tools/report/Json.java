package io.lazyfree.tools.report;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.doctor.Doctor;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.trace.Trace;
import java.util.List;
import java.util.Locale;
import java.util.OptionalLong;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** What {@code --json} prints. Scripts depend on these names, so they are spelt out and only ever added to. */
public final class Json {
    private static final Gson GSON =
            new GsonBuilder().setPrettyPrinting().serializeNulls().disableHtmlEscaping().create();

    private final JsonObject object = new JsonObject();

    private Json() {}

    public static String of(Report report) {
        Replay.Outcome outcome = report.outcome();
        Replay.Refusal stop = outcome.stop();
        LimitSearch.Limits limits = report.limits();
        return new Json()
                .put("trace", trace(report.trace()))
                .put("device", new Json()
                        .put("name", report.setup().device().name())
                        .put("simulated", report.setup().simulated())
                        .put("totalBytes", report.setup().device().totalBytes())
                        .put("limitBytes", orNull(report.setup().limit())))
                .put("completed", outcome.completed())
                .put("outOfMemory", stop == null ? null : refusal(stop))
                .put("recordedFailures", new Json()
                        .put("inTrace", report.trace().demand().failures())
                        .put("reproduced", outcome.reproduced())
                        .put("served", outcome.served())
                        .put("reports", outcome.reports().stream().map(each -> refusal(each).object).toList()))
                .put("pool", pool(outcome))
                .put("smallestLimit", limits == null ? null : new Json()
                        .put("toCompleteBytes", orNull(limits.toComplete()))
                        .put("toServeFailuresBytes", orNull(limits.toServeFailures())))
                .put("notes", report.notes())
                .toString();
    }

    public static String of(List<Doctor.Finding> findings) {
        return new Json()
                .put("healthy", Doctor.isHealthy(findings))
                .put("checks", findings.stream().map(finding -> new Json()
                        .put("status", finding.status().name().toLowerCase(Locale.ROOT))
                        .put("subject", finding.subject())
                        .put("detail", finding.detail())
                        .put("fix", finding.fix()).object).toList())
                .toString();
    }

    private static Json trace(Trace trace) {
        return new Json()
                .put("file", trace.path().toString())
                .put("rows", trace.rows())
                .put("allocations", trace.demand().allocations())
                .put("streams", trace.streams())
                .put("peakLiveBytes", trace.demand().peakLiveBytes())
                .put("sizeKeyedCacheBytes", trace.demand().sizeKeyedBytes());
    }

    private static Json pool(Replay.Outcome outcome) {
        PoolStats stats = outcome.stats();
        return new Json()
                .put("allocations", stats.allocations())
                .put("frees", stats.frees())
                .put("reuses", stats.reuses())
                .put("driverCalls", stats.driverCalls())
                .put("remaps", stats.remaps())
                .put("liveBytes", stats.liveBytes())
                .put("reservedBytes", stats.reservedBytes())
                .put("peakLiveBytes", outcome.peakLiveBytes())
                .put("peakReservedBytes", stats.peakReservedBytes());
    }

    private static Json refusal(Replay.Refusal refusal) {
        GpuOutOfMemoryException report = refusal.report();
        return new Json()
                .put("line", refusal.line())
                .put("verdict", report.verdict().name())
                .put("requestedBytes", report.requestedBytes())
                .put("neededBytes", report.neededBytes())
                .put("liveBytes", report.liveBytes())
                .put("idleBytes", report.idleBytes())
                .put("deviceFreeBytes", report.deviceFreeBytes())
                .put("message", report.getMessage());
    }

    private static @Nullable Long orNull(OptionalLong number) {
        return number.isPresent() ? number.getAsLong() : null;
    }

    private Json put(String name, @Nullable Object value) {
        object.add(name, value instanceof Json nested ? nested.object : GSON.toJsonTree(value));
        return this;
    }

    /** Only ASCII, so that the encoding of standard output cannot spoil it. */
    @Override
    public String toString() {
        return GSON.toJson(object).chars()
                .mapToObj(c -> c <= '~' ? Character.toString(c) : String.format("\\u%04x", c))
                .collect(Collectors.joining());
    }
}
