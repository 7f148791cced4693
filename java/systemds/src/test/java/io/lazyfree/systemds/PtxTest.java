package io.lazyfree.systemds;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.systemds.internal.Ptx;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;

/** What the mended kernels compute is for the suite to show, on a GPU. */
class PtxTest {
    private static Map<String, String> kernels(String module) {
        Map<String, String> kernels = new TreeMap<>();
        for (String kernel : module.substring(module.indexOf(".entry ") + 7).split("\\.entry ")) {
            String name = kernel.substring(0, kernel.indexOf('('));
            assertThat(kernels.put(name, kernel.substring(0, kernel.lastIndexOf('}')))).isNull();
        }
        return kernels;
    }

    @Test
    void theKernelsThatDifferFromTheCpuAreMendedAndNoOthers() throws IOException {
        byte[] file = ClassFiles.theirResource(PtxTest.class.getClassLoader(), "cuda/kernels/SystemDS.ptx");
        String module = new String(file, StandardCharsets.ISO_8859_1);
        Map<String, String> stock = kernels(module);
        Map<String, String> mended = kernels(Ptx.mend(module));
        assertThat(mended.keySet().removeIf(name -> name.startsWith("magnitudes_"))).isTrue();
        assertThat(mended).containsOnlyKeys(stock.keySet());
        mended.forEach((name, text) -> {
            boolean faulty = name.matches("matrix_(round|sigmoid|matrix_cellwise_op)_.|.*prod_up_sweep_f");
            assertThat(text.equals(stock.get(name))).as(name).isEqualTo(!faulty);
            if (!name.matches("double2float_f|float2double_f")) {
                assertThat(text).as(name).doesNotContain(name.endsWith("_f") ? "global.f64" : "global.f32");
            }
        });
    }
}
