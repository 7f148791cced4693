"""Runs Java programs on GPU 0 with the agent and without it, in turns, and compares them.

It needs nvcc, PyTorch and pynvml, and `./dev gradle :agent:bundle` run before. The libraries that the
programs use come from --classpath and --java-option. The case spark needs SPARK_HOME, and djl a libtorch as
for tests/pytorch/run.sh.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
MIB = 1 << 20
# DJL asks the network about its host and reports its use, unless it is told not to.
QUIET = ["-Dai.djl.offline=true", "-DOPT_OUT_TRACKING=true", "-Dslf4j.internal.verbosity=ERROR"]
SPARK_OPENS = [
    f"--add-opens=java.base/{it}=ALL-UNNAMED" for it in ("java.lang.invoke", "java.nio", "sun.nio.ch")
]

# Takes all that is free on the GPU, and says how much that leaves. Both processes' contexts are part of it.
TAKE_ALL = """
import ctypes as c
cuda, word, free, total = c.CDLL("libcuda.so.1"), c.c_size_t(), c.c_size_t(), c.c_size_t()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(c.byref(word), 0), cuda.cuCtxPushCurrent_v2(word)
cuda.cuMemGetInfo_v2(c.byref(free), c.byref(total))
taken = free.value - (16 << 20)
assert cuda.cuMemAlloc_v2(c.byref(word), c.c_size_t(taken)) == 0
print("left", (total.value - taken) >> 20)
"""


class Failed(Exception):
    """A program stopped, or did not do what it should."""


@dataclass
class Run:
    output: str
    errors: str
    peak_mib: int

    def field(self, name: str) -> str:
        found = re.search(rf"\b{name} (\S+)", self.output)
        if not found:
            raise Failed(f"it printed no {name}:\n{self.output}{self.errors}")
        return found[1]


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise Failed(problem)


def used_bytes() -> int:
    import pynvml  # type: ignore[import-not-found, import-untyped, unused-ignore]

    pynvml.nvmlInit()
    return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used)


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.java: str = arguments.java
        self.bundle: Path = arguments.bundle.resolve()
        self.work: Path = arguments.work.resolve()
        self.classpath = f"{arguments.classpath}:{self.bundle}/programs.jar"
        self.options: list[str] = [*QUIET, *arguments.java_option]
        self.rounds: int = arguments.rounds
        self.work.mkdir(parents=True, exist_ok=True)

    def agent(self, options: str = "") -> str:
        return f"-javaagent:{self.bundle}/lazyfree-agent.jar={options}"

    def model(self, name: str) -> str:
        if not (self.work / name).exists():
            subprocess.run([sys.executable, "-W", "ignore", HERE / "export_models.py", self.work], check=True)
        return str(self.work / name)

    def library(self, source: str, name: str, *flags: str) -> str:
        shared = ["nvcc", "-std=c++17", "-arch=native", "-shared", "-Xcompiler", "-fPIC", *flags]
        subprocess.run([*shared, "-o", self.work / name, HERE / "native" / source, "-lcuda"], check=True)
        return str(self.work / name)

    def run(self, program: list[str], *options: str, jars: str = "") -> Run:
        """Samples the memory in use on the device, which includes the process's context."""
        command = [self.java, *self.options, *options, "-cp", self.classpath + jars]
        before = peak = used_bytes()
        output, errors = self.work / "stdout", self.work / "stderr"
        with output.open("w") as out, errors.open("w") as err:
            process = subprocess.Popen(
                [*command, f"io.lazyfree.programs.{program[0]}", *program[1:]], stdout=out, stderr=err
            )
            while process.poll() is None:
                peak = max(peak, used_bytes())
                time.sleep(0.01)
        run = Run(output.read_text(), errors.read_text(), (peak - before) // MIB)
        require(
            process.returncode == 0, f"exit status {process.returncode}:\n{run.output}{run.errors[-3000:]}"
        )
        return run

    def compare(self, program: list[str], served: list[str], options: str = "") -> str:
        pairs = [(self.run(program), self.run(program, self.agent(options))) for _ in range(self.rounds)]
        checksums = [run.field("checksum") for pair in pairs for run in pair]
        require(
            len(set(checksums)) == 1, f"the results differ, without and with the agent in turns: {checksums}"
        )
        said = pairs[0][1].errors
        require(
            all(f"lazyfree: serving {name}" in said for name in served), f"{served} is not served:\n{said}"
        )
        figures = []
        for runs in zip(*pairs, strict=True):
            seconds = statistics.median(float(run.field("seconds")) for run in runs)
            figures.append(f"{seconds:.3f} s, {statistics.median(run.peak_mib for run in runs):,.0f} MiB")
        names = ", ".join(re.findall(r"lazyfree: serving (.*)", said))
        return f"{figures[0]} without the agent; {figures[1]} with it, serving {names}"

    def checks(self) -> str:
        builds = {"static": ["--default-stream", "per-thread"], "shared": ["-cudart", "shared"]}
        for name, flags in builds.items():
            program = ["NativeChecks", self.library("checks.cu", f"lib{name}.so", *flags)]
            stock, served = self.run(program), self.run(program, self.agent())
            require(f"serving {name}" in served.errors, f"it is not served:\n{served.errors}")
            lines = zip(stock.output.splitlines(), served.output.splitlines(), strict=True)
            differences = [f"{theirs}\n{ours}\n" for theirs, ours in lines if theirs != ours]
            require(not differences, "without and with the agent:\n" + "".join(differences) + served.errors)
        return (
            f"{len(stock.output.splitlines())} observations are the same, with a static and a shared runtime"
        )

    def add_on(self) -> str:
        models = [self.model("encoder.onnx"), self.model("fixed.onnx")]
        program = ["OnnxScenarios", *models, self.library("binding.cu", "libbinding.so")]
        return "\n" + self.run(program, jars=f":{self.bundle}/add-on/*").output.rstrip()

    def in_turn(self) -> str:
        """The limit is the larger of the two libraries' peaks, and half of the smaller."""
        program, peaks = ["InTurn", self.model("encoder.onnx")], []
        for library in ("onnx", "xgboost"):
            trace = self.work / f"{library}-{time.time_ns()}.csv"
            self.run([*program, library], self.agent(f"trace={trace}"))
            peaks.append(peak_live_mib(trace))
        limit = max(peaks) + min(peaks) // 2
        both = self.compare([*program, "both"], ["ONNX Runtime", "xgboost"], f"limit={limit}m")
        return (
            f"their live bytes peak at {peaks[0]:,} and {peaks[1]:,} MiB. Under a limit of {limit:,}: {both}"
        )

    def parallel(self) -> str:
        program, mode = ["OnnxServing", self.model("encoder.onnx"), "1"], "-Dmode=PARALLEL"
        stock, served = self.run(program, mode), self.run(program, mode, self.agent())
        require(stock.field("checksum") == served.field("checksum"), "the results differ")
        return f"the results are the same, in {stock.peak_mib:,} and {served.peak_mib:,} MiB"

    def sleep(self) -> str:
        taker = [sys.executable, "-c", TAKE_ALL]
        program = ["OnnxSleep", self.model("encoder.onnx"), *taker]
        stock, served = self.run(program), self.run(program, self.agent("jmxName=serving"))
        require(stock.field("checksum") == served.field("checksum"), "the results differ")
        return f"the results are the same, and another process took all but {served.field('left')} MiB"

    def spark(self) -> str:
        """SPARK_HOME has Spark's jars. The executors get the agent and the plugin."""
        home, plugin = Path(os.environ["SPARK_HOME"]), f"{self.bundle}/lazyfree-spark.jar"
        program, jars = ["SparkServing", self.model("encoder.onnx")], f":{home}/jars/*:{plugin}"
        common = [*SPARK_OPENS, f"-Dspark.executor.extraClassPath={self.classpath}:{plugin}"]
        executor = "-Dspark.executor.extraJavaOptions=" + " ".join(self.options)
        stock = self.run(program, *common, executor, jars=jars)
        shutil.rmtree(home / "work")
        pooled = ["-Dspark.plugins=io.lazyfree.spark.LazyFreePlugin", "-Dspark.lazyfree.device=0"]
        served = self.run(
            program, *common, *pooled, f"{executor} {self.agent('limit=12g')}", self.agent(), jars=jars
        )
        require(stock.field("checksum") == served.field("checksum"), "the results differ")
        logs = [log.read_text() for log in home.glob("work/*/*/stderr")]
        sharing = [log for log in logs if "serving ONNX Runtime" in log and "agent-gpu0" in log]
        require(len(sharing) == 2, "two executors should share the agent's pool:\n" + "".join(logs)[-3000:])
        return f"{stock.peak_mib:,} MiB without the agent; {served.peak_mib:,} MiB with it and the plugin"

    def cases(self) -> dict[str, Callable[[], str]]:
        def onnx(threads: int) -> str:
            return self.compare(["OnnxServing", self.model("encoder.onnx"), str(threads)], ["ONNX Runtime"])

        return {
            "checks": self.checks,
            "onnx-add-on": self.add_on,
            "onnx-1": lambda: onnx(1),
            "onnx-4": lambda: onnx(4),
            "onnx-parallel": self.parallel,
            "cudf": lambda: self.compare(["CudfQueries", "0"], ["cudf"]),
            "cudf-async": lambda: self.compare(["CudfQueries", "8"], ["cudf"]),
            "xgboost": lambda: self.compare(["XgboostTraining"], ["xgboost"]),
            "jcuda": lambda: self.compare(["JCudaProducts"], ["JCudaRuntime"]),
            "djl": lambda: self.compare(["DjlServing", self.model("encoder.pt")], ["PyTorch"]),
            "in-turn": self.in_turn,
            "sleep": self.sleep,
            "spark": self.spark,
        }


def peak_live_mib(trace: Path) -> int:
    live = peak = 0
    for row in (line.split(",") for line in trace.read_text().splitlines()):
        if len(row) > 4 and row[2] in ("allocate", "free"):
            live += int(row[4]) if row[2] == "allocate" else -int(row[4])
            peak = max(peak, live)
    return peak // MIB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="all by default")
    parser.add_argument("--java", default="java")
    parser.add_argument(
        "--classpath", default="", help="ONNX Runtime, cuDF, XGBoost4J, JCuda and DJL, for the GPU"
    )
    parser.add_argument("--java-option", action="append", default=[])
    parser.add_argument("--bundle", type=Path, default=HERE / "build" / "bundle")
    parser.add_argument("--work", type=Path, default=HERE / "build" / "work")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        print("SKIPPED: the programs under the agent: there is no GPU")
        return 0
    cases, status = Comparison(arguments).cases(), 0
    if unknown := set(arguments.cases) - cases.keys():
        parser.error(f"{', '.join(sorted(unknown))}: the cases are {', '.join(cases)}")
    for name in arguments.cases or cases:
        try:
            print(f"{name}: {cases[name]()}", flush=True)
        except Failed as failure:
            print(f"{name}: FAILED: {failure}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
