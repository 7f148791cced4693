package io.lazyfree.tools.trace;

import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** PyTorch has no tags, so a block's is the innermost line of Python on its stack that is not torch's own. */
final class CallSites {
    private static final int DEEPEST = 256;
    private static final int LONGEST_NAME = 1024;
    private static final Pattern PYTHON = Pattern.compile("\\.py$|^<.*>$");
    private static final Pattern TORCH = Pattern.compile("(^|[/\\\\])torch[/\\\\]");

    /** A snapshot's stacks share their frames. */
    private final Map<Object, String> byFrame = new IdentityHashMap<>();

    /** The tag of an entry or a block, or an empty one. */
    String of(Map<?, ?> owner) {
        List<?> frames = owner.get("frames") instanceof List<?> list ? list : List.of();
        return frames.stream().limit(DEEPEST).map(frame -> byFrame.computeIfAbsent(frame, CallSites::name))
                .filter(name -> !name.isEmpty()).findFirst().orElse("");
    }

    private static String name(Object frame) {
        if (frame instanceof Map<?, ?> parts && parts.get("filename") instanceof String path
                && parts.get("name") instanceof String function && parts.get("line") instanceof Integer line
                && path.length() + function.length() <= LONGEST_NAME
                && PYTHON.matcher(path).find() && !TORCH.matcher(path).find()) {
            int folder = Math.max(path.lastIndexOf('/'), path.lastIndexOf('\\'));
            return Mark.shorten(path.substring(folder + 1) + ":" + line + " " + function);
        }
        return "";
    }
}
