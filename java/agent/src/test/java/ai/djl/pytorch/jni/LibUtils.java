package ai.djl.pytorch.jni;

/** Stands in for the class with which DJL loads libtorch. */
public final class LibUtils {
    private LibUtils() {}

    public static synchronized void loadLibrary() {
        System.load(System.getProperty("libtorch"));
    }
}
