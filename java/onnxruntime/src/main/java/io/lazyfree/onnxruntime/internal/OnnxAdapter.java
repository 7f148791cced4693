package io.lazyfree.onnxruntime.internal;

import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.internal.jni.NativeLoader;
import java.lang.reflect.Field;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The native library that stands between ONNX Runtime and the pools. This class names none of ONNX Runtime's, since
 * the agent meets those in class loaders that it cannot see.
 */
public final class OnnxAdapter {
    /** The entry of a session's configuration that makes it use what {@link #install} has registered. */
    public static final String USE_ENVIRONMENT_ALLOCATORS = "session.use_env_allocators";

    private static final int FIRST_MINOR_WITH_STREAMS = 23;

    private static boolean loaded;

    private OnnxAdapter() {}

    /** The first argument is an {@code OrtEnvironment}. */
    public static void install(Object environment, AdapterPools pools) {
        Class<?> type = environment.getClass();
        try {
            Class<?> runtime = runtime(type);
            requireStreams(version(runtime));
            install(field(runtime, "ortApiHandle").getLong(null), field(type, "nativeHandle").getLong(environment),
                    pools);
        } catch (ReflectiveOperationException e) {
            throw new UnsupportedOperationException("this ONNX Runtime is not one that lazyfree knows: " + e, e);
        }
    }

    /** The first arguments are the addresses of an {@code OrtApi} and an {@code OrtEnv}. */
    static synchronized void install(long api, long environment, AdapterPools pools) {
        if (!loaded) {
            new Loader().load();
            loaded = true;
        }
        attach(api, environment, pools.handlers(), pools.findPool());
        pools.keepUntilClosed();
    }

    /** Whether the ONNX Runtime that a class belongs to can take the adapter. */
    public static boolean supports(Class<?> ofRuntime) {
        try {
            requireStreams(version(runtime(ofRuntime)));
            return true;
        } catch (ReflectiveOperationException | UnsupportedOperationException e) {
            return false;
        }
    }

    private static Class<?> runtime(Class<?> ofRuntime) throws ClassNotFoundException {
        return Class.forName("ai.onnxruntime.OnnxRuntime", true, ofRuntime.getClassLoader());
    }

    private static String version(Class<?> runtime) throws ReflectiveOperationException {
        try {
            return String.valueOf(field(runtime, "version").get(null));
        } catch (NoSuchFieldException e) {
            return "too old to tell its version";
        }
    }

    static void requireStreams(String version) {
        Matcher release = Pattern.compile("1\\.(\\d{1,9})\\b").matcher(version);
        if (!release.lookingAt() || Integer.parseInt(release.group(1)) < FIRST_MINOR_WITH_STREAMS) {
            throw new UnsupportedOperationException("lazyfree needs ONNX Runtime 1." + FIRST_MINOR_WITH_STREAMS
                    + " or a later 1.x, since earlier ones do not tell an allocator which stream a tensor is for;"
                    + " this one is " + version);
        }
    }

    private static Field field(Class<?> type, String name) throws NoSuchFieldException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    private static final class Loader extends NativeLoader {
        Loader() {
            super(OnnxAdapter.class, "lazyfree_onnxruntime", null);
        }

        @Override
        protected void link(String path) {
            System.load(path);
        }
    }

    private static native void attach(long api, long environment, long[] handlers, long findPool);
}
