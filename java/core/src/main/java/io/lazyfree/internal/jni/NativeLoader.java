package io.lazyfree.internal.jni;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import java.util.zip.CRC32;
import org.jspecify.annotations.Nullable;

/**
 * Binds a class's native methods to the process's one copy of their library. The crate {@code lazyfree-resident} is
 * the other half, and says how.
 *
 * <p>It runs in a cold JVM, so it avoids lambdas, streams, channels and {@code createTempFile}, whose
 * first uses cost tens of milliseconds together.
 */
public abstract class NativeLoader {
    /** A literal is one object for all class loaders, so they take turns on this. */
    private static final String ASKING = "lazyfree binds ";
    private static final String BOUND = "bound to the resident copy";
    /** The JVM gives a file to one class loader only, and has no other way to say so. */
    private static final String TAKEN = "in another classloader";
    /** Every library that can bind a class has this symbol. */
    private static final String EXPORT = "LazyfreeBindIfResident";
    private static final String INTERNAL = ".internal.jni";

    private final Class<?> owner;
    private final String fileName;
    private final @Nullable String fileProperty;

    /**
     * Prepares to load a library.
     *
     * @param owner has the native methods, and the library in the folder {@code native} beside it or, for the
     *     core, beside the public types
     * @param library its name, without the system's prefix and suffix
     * @param fileProperty the system property that can name a file in place of the jar's
     */
    protected NativeLoader(Class<?> owner, String library, @Nullable String fileProperty) {
        this.owner = owner;
        this.fileName = System.mapLibraryName(library);
        this.fileProperty = fileProperty;
    }

    /** Calls {@code System.load}, which takes the class loader and the right of native access from its caller. */
    protected abstract void link(String path);

    /** Makes the first calls. */
    protected void start() {}

    /** Throws {@link UnsupportedOperationException}, naming the cause, if loading or starting fails. */
    public final void load() {
        String named = fileProperty == null ? null : property(fileProperty);
        try {
            if (named == null) {
                loadCopy(readFromJar());
            } else {
                loadNamed(new File(named).getAbsoluteFile());
            }
        } catch (IOException | LinkageError e) {
            String source = named == null ? "from the jar" : "from -D" + fileProperty + "=" + named;
            throw new UnsupportedOperationException(
                    "cannot load lazyfree's native library " + source + ": " + e + aboutRelocation(), e);
        } catch (IllegalCallerException e) {
            Module module = owner.getModule();
            throw new UnsupportedOperationException("this JVM denies native access; start it with "
                    + "--enable-native-access=" + (module.isNamed() ? module.getName() : "ALL-UNNAMED"), e);
        }
    }

    /** An empty value, which an unset shell variable gives, counts as none. */
    static @Nullable String property(String name) {
        String value = System.getProperty(name, "");
        return value.isBlank() ? null : value;
    }

    private byte[] readFromJar() throws IOException {
        String system = System.getProperty("os.name").toLowerCase(Locale.ROOT).split(" ")[0];
        String platform = system + "-" + System.getProperty("os.arch").replace("amd64", "x86_64");
        String own = owner.getPackageName();
        String home = own.endsWith(INTERNAL) ? own.substring(0, own.length() - INTERNAL.length()) : own;
        String folder = "/" + home.replace('.', '/') + "/native/";
        try (InputStream in = owner.getResourceAsStream(folder + platform + "/" + fileName)) {
            if (in == null) {
                String remedy = fileProperty == null ? "" : "; build one there and name it with -D" + fileProperty;
                throw new UnsupportedOperationException(
                        "this jar has no native library for " + platform + remedy + aboutRelocation());
            }
            return in.readAllBytes();
        }
    }

    private String aboutRelocation() {
        // In parts, which relocation leaves alone.
        String home = String.join(".", "io", "lazyfree");
        return (owner.getPackageName() + ".").startsWith(home + ".") ? "" : ". " + home + " has been relocated, so its"
                + " resources must move with its classes, and no class or member may be dropped or renamed";
    }

    private void loadNamed(File file) throws IOException {
        byte[] library;
        try (InputStream in = new FileInputStream(file)) {
            library = in.readAllBytes();
        }
        try {
            bind(file, library);
        } catch (UnsatisfiedLinkError e) {
            if (!String.valueOf(e.getMessage()).contains(TAKEN)) {
                throw e;
            }
            loadCopy(library);
            return;
        }
        try {
            start();
        } catch (UnsatisfiedLinkError e) {
            // Loading does nothing if this class loader has loaded the file before, for its C API.
            if (!new String(library, StandardCharsets.ISO_8859_1).contains(EXPORT)) {
                throw e;
            }
            loadCopy(library);
        }
    }

    private void loadCopy(byte[] library) {
        new Unpacking(fileName, library, fileProperty) {
            @Override
            void use(File file) {
                bind(file, library);
            }
        }.run();
        start();
    }

    private void bind(File file, byte[] library) {
        CRC32 checksum = new CRC32();
        checksum.update(library);
        Thread thread = Thread.currentThread();
        String name = thread.getName();
        thread.setName(ASKING + owner.getName().replace('.', '/') + " " + library.length + "-" + checksum.getValue());
        try {
            synchronized (ASKING) {
                link(file.getPath());
            }
        } catch (UnsatisfiedLinkError e) {
            if (!BOUND.equals(e.getMessage())) {
                throw e;
            }
        } finally {
            thread.setName(name);
        }
    }
}
