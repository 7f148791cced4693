package io.lazyfree.tools;

import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TimeLimit;
import java.io.IOException;
import java.io.PrintWriter;
import java.util.Objects;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.ParseResult;
import picocli.CommandLine.ScopeType;
import picocli.CommandLine.UnmatchedArgumentException;

/** The entry point of {@code lazyfree-tools.jar}. */
@Command(name = "lazyfree-tools", description = "Checks a machine for lazyfree, and replays allocation traces.",
        subcommands = {DoctorCommand.class, ReplayCommand.class}, scope = ScopeType.INHERIT,
        mixinStandardHelpOptions = true, versionProvider = Main.Version.class, sortOptions = false,
        abbreviateSynopsis = true, usageHelpAutoWidth = true, exitCodeOnExecutionException = Main.BUG,
        exitCodeListHeading = "%nExit codes:%n", exitCodeList = {
            "0:All is well.",
            "1:The replay ran out of GPU memory.",
            "2:An option, the trace or a file is wrong.",
            "3:There is no working GPU, driver or native library.",
        })
public final class Main {
    static final int OK = 0;
    static final int OUT_OF_MEMORY = 1;
    static final int BAD_INPUT = 2;
    static final int NO_DEVICE = 3;
    /** Apart from the others, so that a script does not take a crash for a result. */
    static final int BUG = 70;

    private Main() {}

    /**
     * Runs a command, and exits with its code.
     *
     * @param args the command and its options; {@code --help} lists them
     */
    public static void main(String[] args) {
        PrintWriter err = new PrintWriter(System.err, true);
        int code = run(new PrintWriter(System.out, true), err, args);
        if (System.out.checkError()) {
            complain(err, "cannot write to standard output");
            code = BAD_INPUT;
        }
        System.exit(code);
    }

    static int run(PrintWriter out, PrintWriter err, String... args) {
        try {
            CommandLine tools = new CommandLine(new Main());
            PoolFlags.declare(tools.getSubcommands().get("replay").getCommandSpec());
            return tools.setOut(out).setErr(err).setExpandAtFiles(false)
                    .setParameterExceptionHandler(Main::misuse).setExecutionExceptionHandler(Main::failure)
                    .execute(args);
        } catch (OutOfMemoryError e) {
            complain(err, "the trace has more live blocks or sizes than fit the Java heap of "
                    + Text.size(Runtime.getRuntime().maxMemory()) + "; raise it, as in java -Xmx8g -jar");
            return BAD_INPUT;
        } finally {
            out.flush();
            err.flush();
        }
    }

    static void complain(PrintWriter err, String cause) {
        err.println("error: " + Text.printable(cause));
    }

    private static int misuse(ParameterException e, String[] args) {
        CommandLine command = e.getCommandLine();
        complain(command.getErr(), e.getMessage());
        UnmatchedArgumentException.printSuggestions(e, command.getErr());
        command.usage(command.getErr());
        return BAD_INPUT;
    }

    private static int failure(Exception e, CommandLine command, ParseResult parsed) throws Exception {
        int code;
        if (e instanceof IOException || e instanceof IllegalArgumentException || e instanceof TimeLimit.Exceeded) {
            code = BAD_INPUT;
        } else if (e instanceof GpuDriverException || e instanceof UnsupportedOperationException) {
            code = NO_DEVICE;
        } else if (e instanceof GpuOutOfMemoryException) {
            code = OUT_OF_MEMORY;
        } else {
            throw e;
        }
        complain(command.getErr(), Objects.requireNonNullElse(e.getMessage(), e.toString()));
        return code;
    }

    static final class Version implements CommandLine.IVersionProvider {
        @Override
        public String[] getVersion() {
            String version = Main.class.getPackage().getImplementationVersion();
            return new String[] {"lazyfree " + Objects.requireNonNullElse(version, "(not run from its jar)")};
        }
    }
}
