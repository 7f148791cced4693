package io.lazyfree.benchmarks;

import java.util.List;

/** A way to call lazyfree, and what the peers do that it is compared with. */
enum Route {
    ADDRESSES("Addresses", Contender.JAVA, Measure.DEFAULT, Measure.DEFAULT),
    C_ADDRESSES("Addresses, from C", Contender.C, Measure.DEFAULT, Measure.DEFAULT),
    BUFFER("DeviceBuffer", Contender.JAVA, Measure.BUFFER, Measure.DEFAULT),
    REGISTERED("Registered stream", Contender.JAVA, Measure.STREAM, Measure.STREAM),
    C_REGISTERED("Registered stream, from C", Contender.C, Measure.STREAM, Measure.STREAM),
    RAW("Raw stream", Contender.JAVA, Measure.RAW, Measure.STREAM),
    C_RAW("Raw stream, from C", Contender.C, Measure.RAW, Measure.STREAM),
    PINNED("Pinned memory", Contender.JAVA, Measure.PINNED, Measure.PINNED),
    PIPELINE("Pipeline, registered", Contender.JAVA, Measure.PIPELINE, Measure.PIPELINE),
    C_PIPELINE("Pipeline, registered, from C", Contender.C, Measure.PIPELINE, Measure.PIPELINE),
    RAW_PIPELINE("Pipeline, raw", Contender.JAVA, Measure.RAW_PIPELINE, Measure.PIPELINE),
    C_RAW_PIPELINE("Pipeline, raw, from C", Contender.C, Measure.RAW_PIPELINE, Measure.PIPELINE);

    final String title;
    final Contender caller;
    final Measure measure;
    final Measure peersMeasure;

    Route(String title, Contender caller, Measure measure, Measure peersMeasure) {
        this.title = title;
        this.caller = caller;
        this.measure = measure;
        this.peersMeasure = peersMeasure;
    }

    double nanos(TraceResult result) {
        return result.nanos(caller, measure);
    }

    double peersNanos(TraceResult result) {
        List<Contender> peers = this == PINNED ? Contender.PINNED_PEERS : Contender.PEERS;
        return result.fastest(peers, peersMeasure);
    }

    double speedUp(TraceResult result) {
        return peersNanos(result) / nanos(result);
    }
}
