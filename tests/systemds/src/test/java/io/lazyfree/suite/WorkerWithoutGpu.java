package io.lazyfree.suite;

import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.common.Types.ExecMode;
import org.apache.sysds.conf.ConfigurationManager;
import org.apache.sysds.parser.DMLProgram;
import org.apache.sysds.parser.DMLTranslator;
import org.apache.sysds.parser.ParserFactory;
import org.apache.sysds.runtime.controlprogram.Program;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContextFactory;
import org.apache.sysds.runtime.instructions.gpu.context.GPUContextPool;
import org.apache.sysds.utils.Explain;
import org.apache.sysds.utils.Statistics;

/** Compiles each script as {@code -gpu force} does, prints the plan, and runs it with no GPU, so all falls back. */
public final class WorkerWithoutGpu {
    public static void main(String[] arguments) throws Exception {
        set("initialized", true);
        set("INITIAL_GPU_MEMORY_BUDGET", 1L << 36);
        DMLScript.USE_ACCELERATOR = true;
        DMLScript.FORCE_ACCELERATOR = true;
        DMLScript.STATISTICS = true;
        DMLScript.setGlobalExecMode(ExecMode.SINGLE_NODE);
        DMLScript.loadConfiguration("config.xml");
        DMLScript.initHadoopExecution(ConfigurationManager.getDMLConfig());
        Worker.run(arguments, command -> execute(Path.of(command[1])));
    }

    private static void execute(Path file) throws Exception {
        DMLProgram source = ParserFactory.createParser().parse(file.toString(), Files.readString(file), Map.of());
        DMLTranslator compiler = new DMLTranslator(source);
        compiler.liveVariableAnalysis(source);
        compiler.validateParseTree(source);
        compiler.constructHops(source);
        compiler.rewriteHopsDAG(source);
        compiler.constructLops(source);
        compiler.rewriteLopDAG(source);
        Program program = compiler.getRuntimeProgram(source, ConfigurationManager.getDMLConfig());
        System.out.println(Explain.explain(program));
        program.execute(ExecutionContextFactory.createContext(program));
        System.out.println(Statistics.display(0));
    }

    private static void set(String name, Object value) throws ReflectiveOperationException {
        Field field = GPUContextPool.class.getDeclaredField(name);
        field.setAccessible(true);
        field.set(null, value);
    }
}
