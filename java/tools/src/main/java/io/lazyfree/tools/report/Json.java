package io.lazyfree.tools.report;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.PoolStats;
import io.lazyfree.TagUsage;
import io.lazyfree.tools.doctor.Doctor;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.trace.Account;
import io.lazyfree.tools.trace.Failures;
import io.lazyfree.tools.trace.Recording;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** What {@code --json} prints. Scripts depend on these names, so they are spelt out and only ever added to. */
public final class Json {
    /** Each of a dozen lists could otherwise have 65,000. */
    private static final int LISTED_HOLDERS = 1000;
    private static final Gson GSON =
            new GsonBuilder().setPrettyPrinting().serializeNulls().disableHtmlEscaping().create();

    private final JsonObject object = new JsonObject();

    private Json() {}

    public static String of(Report report) {
        Replay.Outcome outcome = report.outcome();
        Replay.Refusal stop = outcome.stop();
        LimitSearch.Limits limits = report.limits();
        Trace trace = report.trace();
        Failures failures = trace.failures();
        return new Json()
                .put("trace", trace(trace))
                .put("job", job(trace.recording()))
                .put("device", new Json()
                        .put("name", report.setup().device().name())
                        .put("simulated", report.setup().simulated())
                        .put("totalBytes", report.setup().device().totalBytes())
                        .put("limitBytes", orNull(report.setup().limit())))
                .put("completed", report.completed())
                .put("outOfMemory", stop == null ? null : refusal(trace, stop))
                .put("recordedFailures", new Json()
                        .put("inTrace", failures.attempts())
                        .put("reproduced", outcome.reproduced())
                        .put("served", outcome.served())
                        .put("reports", outcome.reports().stream().map(each -> refusal(trace, each).object).toList())
                        .put("rescued", failures.rescued())
                        .put("reachedCaller", failures.reachedCaller())
                        .put("inferred", failures.evidence() == Failures.Evidence.INFERRED))
                .put("failures", report.incidents().stream().filter(incident -> incident.failure() != null)
                        .map(incident -> failure(incident).object).toList())
                .put("peak", peak(trace))
                .put("pool", pool(outcome))
                .put("smallestLimit", limits == null ? null : new Json()
                        .put("toCompleteBytes", orNull(limits.toComplete()))
                        .put("toAvoidRealFailuresBytes", orNull(limits.toAvoidRealFailures()))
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
                .put("sizeKeyedCacheBytes", trace.demand().sizeKeyedBytes())
                .put("format", trace.recording().format())
                .put("cutOff", trace.recording().isCutOff())
                .put("began", trace.clock().isKnown() ? trace.clock().iso(0) : null)
                .put("seconds", trace.clock().isKnown() ? trace.clock().elapsed() / 1e6 : null);
    }

    private static @Nullable Json job(Recording recording) {
        return recording.device().map(device -> new Json()
                .put("pool", recording.pool().orElse(null))
                .put("options", recording.options())
                .put("device", new Json()
                        .put("name", device.name())
                        .put("totalBytes", device.totalBytes())
                        .put("freeBytes", device.freeBytes()))).orElse(null);
    }

    private static Json moment(Trace trace, Step step) {
        return new Json()
                .put("line", step.line())
                .put("time", trace.clock().isKnown() ? trace.clock().iso(step.time()) : null);
    }

    private static @Nullable Json peak(Trace trace) {
        Step peak = trace.holdings().peak();
        return peak == null ? null : moment(trace, peak)
                .put("liveBytes", trace.holdings().peakBytes())
                .put("holders", holders(trace.holdings().holdersAtPeak()));
    }

    private static Json failure(Incident incident) {
        Step step = incident.step();
        Account account = incident.account();
        return moment(incident.trace(), step)
                .put("requestedBytes", step.size())
                .put("tag", step.tag() == 0 ? null : incident.trace().tags().get(step.tag()))
                .put("verdict", account == null ? null : account.verdict())
                .put("budget", account == null ? null : account.budget())
                .put("reproduced", incident.report() != null)
                .put("holders", holders(incident.holders()));
    }

    private static List<JsonObject> holders(List<TagUsage> holders) {
        return Holders.largest(holders, LISTED_HOLDERS).stream().map(holder -> new Json()
                .put("tag", holder.tag())
                .put("bytes", holder.bytes())
                .put("blocks", holder.blocks()).object).toList();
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
                .put("peakReservedBytes", stats.peakReservedBytes())
                .put("hostBytes", stats.hostBytes())
                .put("peakHostBytes", stats.peakHostBytes())
                .put("leftOut", outcome.leftOut().count());
    }

    private static Json refusal(Trace trace, Replay.Refusal refusal) {
        GpuOutOfMemoryException report = refusal.report();
        return moment(trace, refusal.step())
                .put("verdict", report.verdict().name())
                .put("requestedBytes", report.requestedBytes())
                .put("neededBytes", report.neededBytes())
                .put("liveBytes", report.liveBytes())
                .put("idleBytes", report.idleBytes())
                .put("deviceFreeBytes", report.deviceFreeBytes())
                .put("message", report.getMessage())
                .put("holders", holders(report.holders()));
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
        StringBuilder ascii = new StringBuilder();
        for (char c : GSON.toJson(object).toCharArray()) {
            if (c <= '~') {
                ascii.append(c);
            } else {
                ascii.append("\\u").append(HexFormat.of().toHexDigits(c));
            }
        }
        return ascii.toString();
    }
}
