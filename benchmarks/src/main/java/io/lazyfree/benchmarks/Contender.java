package io.lazyfree.benchmarks;

import java.nio.file.Path;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;

/** An allocator, with the program in peers/ that drives it. */
enum Contender {
    JAVA("lazyfree", "", ""),
    C("lazyfree from C", "lazyfree", "default"),
    RMM_POOL("RMM pool", "rmm", "pool"),
    RMM_ARENA("RMM arena", "rmm", "arena"),
    ASYNC("cudaMallocAsync", "async", "default"),
    TORCH("PyTorch", "torch", "default"),
    TORCH_EXPANDABLE("PyTorch expandable", "torch", "expandable"),
    RMM_PINNED("RMM pinned pool", "rmm", "pinned"),
    TORCH_PINNED("PyTorch pinned", "torch_pinned", "ordered"),
    /** It reuses a block at once, whatever is queued on it, so it is shown but is nobody's peer. */
    TORCH_UNORDERED("PyTorch pinned, unordered", "torch_pinned", "unordered");

    static final List<Contender> PEERS = List.of(RMM_POOL, RMM_ARENA, ASYNC, TORCH, TORCH_EXPANDABLE);
    static final List<Contender> PINNED_PEERS = List.of(RMM_PINNED, TORCH_PINNED);

    private final String title;
    private final String program;
    private final String variant;

    Contender(String title, String program, String variant) {
        this.title = title;
        this.program = program;
        this.variant = variant;
    }

    String title() {
        return title;
    }

    List<String> command(Path programs) {
        return List.of(programs.resolve(program).toString(), variant);
    }

    Set<Measure> measures() {
        return switch (this) {
            case JAVA -> EnumSet.complementOf(EnumSet.of(Measure.FIRST, Measure.ROUNDS));
            case C -> EnumSet.of(Measure.DEFAULT, Measure.TAIL, Measure.STREAM, Measure.RAW, Measure.PIPELINE,
                    Measure.RAW_PIPELINE);
            case RMM_PINNED, TORCH_PINNED, TORCH_UNORDERED -> EnumSet.of(Measure.PINNED);
            default -> EnumSet.of(Measure.DEFAULT, Measure.TAIL, Measure.STREAM, Measure.PIPELINE, Measure.THREADS);
        };
    }
}
