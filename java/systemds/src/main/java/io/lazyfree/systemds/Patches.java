package io.lazyfree.systemds;

import static io.lazyfree.systemds.Names.BLOCKS;
import static io.lazyfree.systemds.Names.CELLWISE;
import static io.lazyfree.systemds.Names.DNN;
import static io.lazyfree.systemds.Names.ENGINE;
import static io.lazyfree.systemds.Names.FALLBACK;
import static io.lazyfree.systemds.Names.KERNELS;
import static io.lazyfree.systemds.Names.LINEAGE;
import static io.lazyfree.systemds.Names.LOOPS;
import static io.lazyfree.systemds.Names.OPERANDS;
import static io.lazyfree.systemds.Names.PLANS;
import static io.lazyfree.systemds.Names.PRODUCTS;
import static io.lazyfree.systemds.Names.SOLVER;
import static io.lazyfree.systemds.Names.TRANSFERS;
import static io.lazyfree.systemds.Site.THIS;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.FieldInsnNode;
import org.objectweb.asm.tree.InsnList;
import org.objectweb.asm.tree.InsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;
import org.objectweb.asm.tree.VarInsnNode;

/** Every patch for SystemDS 3.4.0. The module's README gives the symptom and cause of each. */
final class Patches {
    private static final String LIBRARY = ENGINE + "runtime/matrix/data/";
    private static final String CUDA = LIBRARY + "LibMatrixCUDA";
    private static final String CUDNN = LIBRARY + "LibMatrixCuDNN";
    private static final String RNN = LIBRARY + "LibMatrixCuDNNRnnAlgorithm";
    private static final String INSTRUCTIONS = ENGINE + "runtime/instructions/gpu/";
    private static final String INSTRUCTION = INSTRUCTIONS + "GPUInstruction";
    private static final String DNN_INSTRUCTION = INSTRUCTIONS + "DnnGPUInstruction";
    private static final String DNN_ON_CPU = ENGINE + "runtime/instructions/cp/DnnCPInstruction";
    private static final String CSR = Names.PACKAGE + "CSRPointer";
    private static final String OBJECT = Names.PACKAGE + "GPUObject";
    private static final String LAUNCHER = Names.PACKAGE + "JCudaKernels";
    private static final String HOPS = ENGINE + "hops/";
    private static final String CODEGEN = ENGINE + "runtime/codegen/SpoofCUDA";

    /** The descriptors by which overloads are told apart begin with these. */
    private static final String IN_CONTEXT = "(L" + ENGINE + "runtime/controlprogram/context/ExecutionContext;";
    private static final String NAMED = "Ljava/lang/String;";
    private static final String MATRIX = "L" + ENGINE + "runtime/controlprogram/caching/MatrixObject;";
    private static final String ON_GPU = IN_CONTEXT + "L" + Names.PACKAGE + "GPUContext;" + NAMED;
    private static final String TO_OUTPUT = IN_CONTEXT + "Ljava/util/ArrayList;Ljava/util/ArrayList;" + NAMED;

    private Patches() {}

    static List<Patch> all() {
        return Stream.of(clearing(), sparse(), values(), sizes(), dnn(), bookkeeping(), savings())
                .flatMap(List::stream).toList();
    }

    /** The places where the engine reads a block before it has written all of it. */
    private static List<Patch> clearing() {
        return List.of(
                Patch.of("empty-to-dense", in(CSR, "toColumnMajorDenseMatrix").cleared("allocate")),
                Patch.of("im2col-padding", in(CUDNN, "denseIm2col").cleared("allocate")),
                Patch.of("lstm-buffers",
                        in(DNN_INSTRUCTION, "processLstmInstruction").cleared("allocate", 0),
                        in(CUDNN, "lstmBackward").cleared("allocate", 0, 3)),
                Patch.of("codegen-outputs",
                        in(CODEGEN + "Operator", "packDataForTransfer").cleared("allocate"),
                        in(CODEGEN + "Rowwise", "execute" + TO_OUTPUT).cleared("getDenseMatrixOutputForGPUInstruction"),
                        in(CODEGEN + "Cellwise", "execute" + TO_OUTPUT)
                                .cleared("getDenseMatrixOutputForGPUInstruction"),
                        in(CODEGEN + "Cellwise", "execute" + TO_OUTPUT)
                                .cleared("getSparseMatrixOutputForGPUInstruction")));
    }

    private static List<Patch> sparse() {
        return List.of(
                Patch.of("sparse-products",
                        process("AggregateBinary").redirect("matmult", PRODUCTS + ".multiply"),
                        process("MMTSJ").redirect("matmultTSMM", PRODUCTS + ".timesOwnTranspose"),
                        in(CUDNN, "conv2d").redirect("sparseDenseMatMult", PRODUCTS + ".sparseTimesDense")),
                Patch.of("empty-sparse",
                        in(CUDA, "getNnz(L" + CSR + ";").replace(OPERANDS + ".nonZerosInRows", 0, 1, 2)),
                Patch.of("mixed-operands",
                        in(CUDA, "matrixMatrixArithmetic").before(OPERANDS + ".forArithmetic", 1, 3, 4, 8),
                        in(CUDA, "matrixMatrixRelational").before(OPERANDS + ".forComparison", 1, 3, 4)),
                Patch.of("single-sparse-sums",
                        in(LIBRARY + "SinglePrecisionCudaSupportFunctions", "cusparsecsrgeam").custom(code -> {
                            Site.calls(code, "cusparseDcsrgeam2_bufferSizeExt").get(0).name =
                                    "cusparseScsrgeam2_bufferSizeExt";
                            Site.calls(code, "cusparseDcsrgeam2").get(0).name = "cusparseScsrgeam2";
                        })),
                Patch.of("upload", in(OBJECT, "copyFromHostToDevice").redirect("acquireRead", TRANSFERS + ".toUpload")),
                Patch.of("download",
                        in(OBJECT, "copyFromDeviceToHost").redirect("acquireModify", TRANSFERS + ".downloaded", THIS)),
                Patch.of("self-eviction",
                        in(OBJECT, "acquireDeviceRead").redirect("copyFromHostToDevice", TRANSFERS + ".uploadLocked"),
                        in(OBJECT, "copyFromDeviceToHost")
                                .redirect("deviceToHost", TRANSFERS + ".downloadLocked", THIS)),
                Patch.of("shadow-buffer",
                        in(Names.PACKAGE + "ShadowBuffer", "moveToHost")
                                .redirect("acquireModify", TRANSFERS + ".counted")));
    }

    private static List<Patch> values() {
        return List.of(
                Patch.of("gpu-rewrites",
                        in(HOPS + "rewrite/RewriteGPUSpecificOps", "rule_GPUKernels")
                                .replace(PLANS + ".rewriteNothing"),
                        in(HOPS + "BinaryOp", "constructLopsBinaryDefault").custom(Patches::findNoSoftmax)),
                Patch.of("product-chains",
                        in(HOPS + "rewrite/RewriteElementwiseMultChainOptimization", "rule_RewriteEMult")
                                .redirect("dimsKnown", PLANS + ".canReorder")),
                Patch.of("cpu-fallback",
                        in(INSTRUCTION, "preprocessInstruction").after(FALLBACK + ".choose", 0),
                        in(ENGINE + "runtime/instructions/InstructionParser", "parseSingleInstruction")
                                .custom(Patches::parseWithFallback),
                        in(HOPS + "AggBinaryOp", "constructCPLopsMM").custom(Patches::planProductAsForCpu),
                        in(HOPS + "AggBinaryOp", "constructCPLopsMM").after(PLANS + ".moveToGpu", THIS),
                        // Its kernel comes with the patch below, which is made whenever this method is recognised.
                        in(LAUNCHER, "initKernels").custom(code -> {})).withKernels(),
                Patch.of("kernel-values",
                        in(LAUNCHER, "initKernels").redirect("getResourceAsStream", KERNELS + ".source")).withKernels(),
                Patch.of("exact-squares",
                        process("ScalarMatrixArithmetic").redirect("matrixScalarArithmetic", CELLWISE + ".withScalar")),
                Patch.of("solve-workspace",
                        in(CUDA, "solve").redirect("cusolverDngeqrf_bufferSize", SOLVER + ".workspaceSize")));
    }

    /** What "cpu-fallback" leaves on the GPU, and the engine then counts in 32 bits. */
    private static List<Patch> sizes() {
        return List.of(
                Patch.of("large-reductions",
                        in(CUDA, "getKernelParamsForReduceAll").redirect("getMaxBlocks", KERNELS + ".reductionBlocks"))
                        .withKernels(),
                Patch.of("large-copies",
                        in(CUDA, "deviceCopy(" + NAMED).replace(OPERANDS + ".copy", 1, 2, 3, 4),
                        in(CUDA, "sliceDenseDense").widened()),
                Patch.of("large-transfers",
                        in(OBJECT, "copyFromHostToDevice").redirect("getDenseBlockValues", TRANSFERS + ".firstArray"),
                        // The other arrays are uploaded by "self-eviction", which is made if this one is recognised.
                        in(OBJECT, "acquireDeviceRead").custom(code -> {}),
                        in(OBJECT, "copyFromDeviceToHost")
                                .redirect("getDenseBlockValues", TRANSFERS + ".downloadOtherArrays", THIS, 0, 1),
                        in(OBJECT, "copyFromDeviceToHost")
                                .redirect("isEligibleForBuffering", TRANSFERS + ".fitsShadowBuffer")),
                Patch.of("large-lstm",
                        in(DNN_INSTRUCTION, "processLstmInstruction").widened(),
                        in(DNN_INSTRUCTION, "processLstmBackwardInstruction").widened(),
                        in(CUDNN, "singleLayerUnidirectionalRNNForward").widened(),
                        in(CUDNN, "lstmBackward").widened()));
    }

    private static List<Patch> dnn() {
        String lengths = DNN + ".describeSequences";
        return List.of(
                Patch.of("lstm-descriptors",
                        in(RNN, "<init>").redirect("cudnnSetRNNDescriptor_v8", DNN + ".describeNetwork"),
                        in(RNN, "<init>").redirect("cudnnSetRNNDataDescriptor", lengths),
                        in(CUDNN, "singleLayerUnidirectionalRNNForward").redirect("cudnnSetRNNDataDescriptor", lengths),
                        in(CUDNN, "lstmBackward").redirect("cudnnSetRNNDataDescriptor", lengths)),
                Patch.of("batch-norm-test",
                        in(DNN_INSTRUCTION, "processBatchNorm2dInstruction").after(DNN + ".passOnStatistics", THIS, 0)),
                Patch.of("convolution-by-rows", in(CUDNN, "conv2dBackwardData").custom(Patches::swapRowAndFilter)));
    }

    private static List<Patch> bookkeeping() {
        return List.of(
                Patch.of("lineage-keys", in(INSTRUCTION, "getLineageItem").after(LINEAGE + ".complete", THIS, 0)),
                Patch.of("lineage-results",
                        in(DNN_INSTRUCTION, "getLineageItem").after(LINEAGE + ".traceOtherResults", THIS, 0),
                        in(DNN_ON_CPU, "getLineageItem").redirect("addAll", LINEAGE + ".addIfGiven"),
                        in(DNN_ON_CPU, "getLineageItem").after(LINEAGE + ".traceOtherResults", THIS, 0)),
                Patch.of("lineage-loops",
                        in(ENGINE + "lops/rewrite/RewriteAddGPUEvictLop", "rewriteLOPinStatementBlock")
                                .redirect("getLopList", LOOPS + ".operatorsOf")),
                Patch.of("parfor-workers",
                        in(ENGINE + "runtime/controlprogram/ParForProgramBlock", "executeLocalParFor")
                                .before(LOOPS + ".limitWorkers", THIS, 0)),
                Patch.of("script-end",
                        in(Names.PACKAGE + "GPUMatrixMemoryManager", "getPointers(L" + OBJECT + ";")
                                .replace(BLOCKS + ".heldBy", 0),
                        in(Names.MANAGER, "clearTemporaryMemory").before(BLOCKS + ".forgetTemporaries", THIS)));
    }

    private static List<Patch> savings() {
        return List.of(
                new Patch("uncleared-outputs", true, unclearedOutputs()),
                new Patch("workspaces", false, workspaces()),
                Patch.of("kernel-cache",
                        in(LAUNCHER, "launchKernel").custom(Patches::rememberFunctions)));
    }

    /** Each of these operations writes every cell. The suite shows it, by running them on poisoned blocks. */
    private static List<Edit> unclearedOutputs() {
        List<Edit> edits = new ArrayList<>(List.of(
                // The slice of a sparse matrix, and convolutions with an empty operand, need their zeros.
                in(CUDA, "sliceOperations").uncleared(1),
                in(DNN_INSTRUCTION, "processInstruction").uncleared(4, 5),
                in(LIBRARY + "LibMatrixCuMatMult", "matmult").uncleared(2),
                in(CUDNN, "getDenseOutputPointer").uncleared()));
        for (String method : List.of("matmultTSMM", "unaryAggregate", "matrixScalarRelational",
                "matrixScalarOp" + IN_CONTEXT, "matrixMatrixOp" + IN_CONTEXT, "setOutputToConstant", "dgeam", "cbind",
                "deviceCopy" + ON_GPU + MATRIX + NAMED + ")", "rbind", "cumulativeScan", "unaryOp", "axpy", "solve")) {
            edits.add(in(CUDA, method).uncleared());
        }
        for (String layer : List.of("Bias", "ReLUBackward", "BatchNorm2d", "BatchNorm2dBackward")) {
            edits.add(in(DNN_INSTRUCTION, "process" + layer + "Instruction").uncleared());
        }
        return edits;
    }

    /** The engine's own sparse products, whose workspaces leak, are out of reach once "sparse-products" is made. */
    private static List<Edit> workspaces() {
        List<Site> sites = new ArrayList<>(List.of(in(CSR, "step2GatherNNZGeam"), in(CSR, "ensureSorted")));
        for (String precision : List.of("Double", "Single")) {
            for (String method : List.of("cusparsecsrgeam", "cusparsecsr2dense")) {
                sites.add(in(LIBRARY + precision + "PrecisionCudaSupportFunctions", method));
            }
        }
        return sites.stream().flatMap(site -> Stream.of(
                site.redirect("cudaMalloc", BLOCKS + ".allocateWorkspace"),
                site.redirect("cudaFree", BLOCKS + ".freeWorkspace"))).toList();
    }

    /** The helper's result is any instruction, where the engine's is a GPU one. */
    private static void parseWithFallback(MethodNode parser) {
        Site.calls(parser, "parseSingleInstruction").stream()
                .filter(call -> call.owner.endsWith("/GPUInstructionParser")).forEach(call -> {
                    call.owner = FALLBACK;
                    call.name = "parse";
                    call.desc = Type.getMethodDescriptor(
                            Type.getReturnType(parser.desc), Type.getArgumentTypes(call.desc));
                });
    }

    /** Passes the launcher's table, which it reads but never writes, along with each look-up. */
    private static void rememberFunctions(MethodNode launch) {
        for (MethodInsnNode call : Site.calls(launch, "cuModuleGetFunction")) {
            launch.instructions.insertBefore(call, new VarInsnNode(Opcodes.ALOAD, 0));
            launch.instructions.insertBefore(call,
                    new FieldInsnNode(Opcodes.GETFIELD, LAUNCHER, "kernels", "Ljava/util/HashMap;"));
            call.owner = KERNELS;
            call.name = "lookUp";
            call.desc = call.desc.replace(")", "Ljava/util/Map;)");
        }
    }

    /** The instruction after the fetch of the row loads the filter. */
    private static void swapRowAndFilter(MethodNode backward) {
        backward.instructions.insert(Site.calls(backward, "getNthRow").get(0).getNext(), new InsnNode(Opcodes.SWAP));
    }

    /** The first direction that the method asks for is that of a softmax's sum. */
    private static void findNoSoftmax(MethodNode planner) {
        MethodInsnNode call = Site.calls(planner, "getDirection").get(0);
        planner.instructions.set(call, new MethodInsnNode(
                Opcodes.INVOKESTATIC, PLANS, "neverByRow", call.desc.replace("()", "(L" + call.owner + ";)")));
    }

    /** Lets the helper change the parameter that names the device. It is told the answer of a private method. */
    private static void planProductAsForCpu(MethodNode planner) {
        MethodInsnNode test = Site.calls(planner, "isLeftTransposeRewriteApplicable").get(0);
        Type device = Type.getArgumentTypes(planner.desc)[0];
        InsnList first = new InsnList();
        first.add(new VarInsnNode(Opcodes.ALOAD, 0));
        first.add(new InsnNode(Opcodes.ICONST_1));
        first.add(new MethodInsnNode(test.getOpcode(), test.owner, test.name, test.desc));
        first.add(new VarInsnNode(Opcodes.ALOAD, 0));
        first.add(new VarInsnNode(Opcodes.ALOAD, 1));
        first.add(new MethodInsnNode(Opcodes.INVOKESTATIC, PLANS, "planFor",
                Type.getMethodDescriptor(device, Type.BOOLEAN_TYPE, Type.getObjectType(test.owner), device)));
        first.add(new VarInsnNode(Opcodes.ASTORE, 1));
        planner.instructions.insert(first);
    }

    private static Site process(String instruction) {
        return in(INSTRUCTIONS + instruction + "GPUInstruction", "processInstruction");
    }

    private static Site in(String owner, String method) {
        return new Site(owner, method);
    }
}
