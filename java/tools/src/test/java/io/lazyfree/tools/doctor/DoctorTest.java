package io.lazyfree.tools.doctor;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.tuple;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.GpuInfo;
import io.lazyfree.GpuPool;
import io.lazyfree.Gpus;
import io.lazyfree.tools.Fixtures;
import io.lazyfree.tools.doctor.Doctor.Finding;
import io.lazyfree.tools.doctor.Doctor.Status;
import java.util.List;
import org.junit.jupiter.api.Test;

class DoctorTest {
    /** Two simulated cards, of which the second has too little memory for the self-test. */
    private static Doctor twoCards() {
        try (GpuPool pool = GpuPool.builder().simulated(1024 * MIB).build()) {
            GpuInfo card = pool.device();
            return new Doctor(() -> List.of(card, card),
                    ordinal -> GpuPool.builder().simulated(ordinal == 0 ? 1024 * MIB : 8 * MIB), null);
        }
    }

    @Test
    void testsEachGpuAndSaysWhatToFix() {
        List<Finding> findings = twoCards().examine(null);
        assertThat(findings).extracting(Finding::subject, Finding::status).contains(tuple("GPU 0 VMM", Status.OK),
                tuple("GPU 0 self-test", Status.OK), tuple("GPU 1 self-test", Status.FAIL));
        assertThat(findings).anyMatch(finding -> finding.detail().contains("remap"));
        assertThat(findings.get(findings.size() - 1).fix()).contains("fills this GPU");
    }

    @Test
    void leavesTheOtherGpusAlone() {
        assertThat(twoCards().examine(1)).extracting(Finding::subject).contains("GPU 1").doesNotContain("GPU 0");
        assertThatIllegalArgumentException().isThrownBy(() -> twoCards().examine(2)).withMessageContaining("2 GPUs");
    }

    @Test
    void blamesTheVariableThatHidesEveryGpu() {
        List<Finding> findings = new Doctor(List::of, ordinal -> GpuPool.builder(), "").examine(null);
        assertThat(Doctor.isHealthy(findings)).isFalse();
        assertThat(findings.get(findings.size() - 1).fix()).contains("CUDA_VISIBLE_DEVICES");
    }

    @Test
    void wantsADriverForCuda12() {
        assertThat(Doctor.judgeDriver(12_040, 1)).isEqualTo(new Finding(Status.OK, "Driver", "CUDA 12.4, 1 GPU", null));
        assertThat(Doctor.judgeDriver(11_080, 1).status()).isEqualTo(Status.FAIL);
    }

    @Test
    void failsWithAFixOnAMachineWithoutAGpu() {
        assumeTrue(Gpus.whyUnavailable().isPresent(), "this machine has a GPU");
        Fixtures.Run run = run("doctor");
        assertThat(run.code()).isEqualTo(3);
        assertThat(run.out()).containsPattern("ok +Native library").containsPattern("FAIL +Driver").contains("Fix: ");
        assertThat(run("doctor", "--json").json().get("healthy").getAsBoolean()).isFalse();
    }
}
