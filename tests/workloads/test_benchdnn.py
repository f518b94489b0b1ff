import random
import re
from pathlib import Path

import numpy as np
import pytest
from net.small_nets import fully_convolutional, loaded
from workloads.wrong_kernels import plant, plant_short_sums

from demitasse.cli.main import main
from demitasse.workloads.benchdnn.checking import Sample
from demitasse.workloads.benchdnn.data_types import TYPES

PROBLEMS = [
    "--conv --dir=FWD_B,BWD_D,BWD_WB mb2ic5ih9iw7oc19kh3kw2sh2sw1ph1pw0 g3ic6iw20oc9kw3dw1 ic3id5oc4kd2",
    "--conv ic4ih8oc4oh3kh3sh2ph0 ic4ih7oc4oh8kh3ph1",  # the trailing pad differs from the leading one
    "--conv --alg=wino --impl=all ic16ih12oc20kh3ph1",
    "--conv --attr-post-ops=sum:0.5+relu+add:f32:per_oc,tanh ic8ih6oc17kh1",
    "--deconv --dir=FWD_B,BWD_D,BWD_WB ic5ih4oc3kh3sh2",
    "--ip --dir=FWD_B,BWD_D,BWD_WB mb3ic7ih2oc33",
    "--matmul --bia-dt=undef,f32 17x9:9x33 2x5x4:1x4x6",
    "--pool --alg=max,avg_np,avg_p --dir=FWD_D,BWD_D ic5ih9oh5kh3sh2ph1",
    "--lrn --alg=ACROSS,WITHIN --dir=FWD_D,BWD_D ic9ih6ls3",
    "--bnorm --flags=,CH,GCHR --dir=FWD_D,BWD_DW mb4ic5ih4",
    "--softmax --alg=SOFTMAX,LOGSOFTMAX --dir=FWD_D,BWD_D 3x19x2",
    "--eltwise --alg=relu,tanh,logistic --dir=FWD_D,BWD_D 3x50",
    "--conv --dt=u8:s8:u8,s8:s8:f32 --attr-scales=src:common:0.25+wei:per_oc --attr-zero-points=src:common:2 "
    "ic4ih8oc4kh3ph1",
    "--matmul --dt=f16:s4:bf16 --attr-scales=wei:per_ocic:f16:4x1 --attr-zero-points=wei:per_oc:s8 17x8:8x33",
    "--binary --alg=ADD,GE,SELECT --sdt=s8:bf16 --attr-scales=src1:common:0.3 3x5x7:1x5",
    "--reorder --sdt=f8_e4m3 --ddt=s8 --stag=aBx8b --strides=,:100x20x2 --oflag=zp_comp:1 3x5x7",
    "--concat --ddt=u8 --stag=abx:axb --attr-scales=msrc0:common:1.5 2x3x4:2x5x4",
    "--sum --sdt=f32:u8:f16 --scales=0.3:2:1 3x50",
    "--shuffle --dir=FWD_D,BWD_D --dt=u8 --group=2 3x6x20",
    "--prelu --dir=FWD_D,BWD_DW 3x5x7:1x5x1",
    "--resampling --dir=FWD_D,BWD_D --alg=linear ic3iw5ow12",
    "--lnorm --dir=FWD_D,BWD_DW --flags=CH 3x50",
    "--gnorm --dir=FWD_D,BWD_DW --flags=CH g2ic6iw7",
    "--reduction --alg=norm_lp_max,mul --p=2 --eps=0.5 3x50:3x1",
    "--rnn --alg=VANILLA_LSTM t2sic4",
]
MORE_PROBLEMS = [
    "--conv --dt=u8:s8:u8,bf16 --attr-post-ops=eltwise_relu+dw:k3s2p1:s8+binary_add:f32:2,dw_k3s1p1 "
    "ic8ih6oc16kh1",
    "--conv --dt=s8:s8:s32 --attr-zero-points=src:per_dim_1+wei:common:2+dst:per_dim_1 g2ic4ih8oc4kh3ph1",
    "--deconv --cfg=u8s8f16 --attr-scales=wei:per_oc g2ic4ih4oc6kh3sh2",
    "--ip --dt=s8:s8:s8 --attr-scales=wei:per_oc+dst:common:2 --attr-post-ops=sum:0.5:2+prelu:per_oc "
    "ic7ih2oc33",
    "--matmul --strides=12x1::1x20 --runtime_dims_masks=3:3 --attr-post-ops=select:f32.per_oc 17x9:9x33",
    "--matmul --dt=f8_e4m3,f4_e2m1 --attr-scales=dst:mx:e8m0:1x32,dst:dynamic_fp:f8_e4m3:1x16 3x32:32x64",
    "--matmul --encoding=csr+0.9::,:coo+0.9:,:packed+0.5: 5x60:60x7",
    "--matmul --grouped=0:3:2+0+5 --bia-dt=f32 --attr-post-ops=mul:f32:0 7x4:3x4x5",
    "--matmul --dt=u8:u8:s32 --attr-scales=src:per_tensor:f16:1x128+wei:per_tensor:f16:64x1 8x3328:3328x64",
    "--matmul --dt=s8:u8:f32 --attr-post-ops=swish:-0.5,gelu_tanh,mish 200x768:768x292",
    "--pool --dt=s8:f16 --alg=max ic5ih4oh5kh3ph3",
    "--softmax --ddt=u8 --attr-scales=src:common:64 --attr-dropout=0.25:7 3x19x2",
    "--rnn --prop=FWD_I,BWD_DW --cfg=bf16f32 --alg=LBR_GRU --direction=concat --trivial-strides=false "
    "l2t2sic4",
    "--rnn --cfg=u8u8u8u8 --scaling=per_oc --alg=VANILLA_LSTM --with-projection=true t2sic4dhc6dic4",
]


@pytest.fixture
def benchdnn(device, capsys):
    def run(line):
        status = main(["benchdnn", f"--engine={device.name}", *line.split()])
        output = capsys.readouterr()
        verdicts = re.findall(r"^\d+:([A-Z_]+)", output.out.partition("=== Failed")[0], re.MULTILINE)
        return status, verdicts, output.out + output.err

    return run


@pytest.mark.parametrize(
    "line", [*PROBLEMS, *(pytest.param(line, marks=pytest.mark.slow) for line in MORE_PROBLEMS)]
)
def test_each_driver_passes(line, benchdnn):
    status, verdicts, output = benchdnn(line)
    assert (status, set(verdicts)) == (0, {"PASSED"}), output
    assert f"tests:{len(verdicts)} passed:{len(verdicts)} " in output


@pytest.mark.parametrize("fill", ["integer", "real"])
@pytest.mark.parametrize("types", ["f32", "bf16", "u8:s8:u8", "s8:s8:s32"])
def test_a_wrong_kernel_fails(fill, types, benchdnn, monkeypatch):
    plant(monkeypatch)
    status, verdicts, _ = benchdnn(f"--fill={fill} --conv --dt={types} ic4ih8oc4kh3")
    assert (status, verdicts[0]) == (1, "FAILED")


@pytest.mark.parametrize("name", [name for name in TYPES if name != "e8m0"])
@pytest.mark.parametrize("fill", ["integer", "real"])
def test_a_planted_fault_is_caught_in_every_type(name, fill, benchdnn, monkeypatch):
    """The faults are a sum that lacks its last term, and one element that is off by its last bit."""
    line = f"--fill={fill} --matmul --dt=f32:{name}:{name} 9x12:12x17"
    assert benchdnn(line)[:2] == (0, ["PASSED"])
    with monkeypatch.context() as patch:
        plant_short_sums(patch)
        assert benchdnn(line)[:2] == (1, ["FAILED"])
    run = Sample.run

    def flipped(self, plan):
        (stored,) = run(self, plan)
        stored.view(np.uint8)[0] ^= 1
        return [stored]

    monkeypatch.setattr(Sample, "run", flipped)
    assert "FAILED (errors:1 " in benchdnn(f"--fill={fill} --reorder --sdt={name} --ddt={name} 3x50")[2]


EPSILON = 2.0**-23


@pytest.mark.parametrize(
    ("line", "result", "threshold"),
    [
        ("--bnorm --flags=C mb4ic5ih4", 0, 0),  # the mean
        ("--gnorm g2ic6iw7", 1, 0),  # the variance
        ("--bnorm --flags=C mb4ic5ih4", 2, 6e-7),
        ("--lnorm --dir=FWD_I 3x50", 0, 5e-7),
        ("--rnn --alg=VANILLA_LSTM sic4", 0, 16 * EPSILON),
        ("--eltwise --alg=gelu_erf 3x50", 0, 4e-6),
        ("--eltwise --alg=tanh --dir=BWD_D 3x50", 0, 4e-5),
        ("--softmax --alg=LOGSOFTMAX 3x19x2", 0, 50 * EPSILON),
        ("--lrn --dir=BWD_D ic9ih6ls3", 0, 9 * EPSILON),
        ("--pool --alg=avg_p ic5ih9oh5kh3sh2ph1", 0, 10 * EPSILON),
        ("--reduction --alg=mean 30x7:30x1", 0, EPSILON),
        ("--reduction --alg=norm_lp_sum --p=3 3x50:3x1", 0, 5 * EPSILON),
        ("--binary --alg=DIV 3x50:3x50", 0, EPSILON),
        ("--sum --scales=0.25:2 3x50", 0, 0),
        ("--conv --attr-post-ops=sum:0.5+relu ic8ih6oc17kh1", 0, 0),
        ("--conv --attr-post-ops=relu+dw:k3s1p1 ic8ih6oc16kh1", 1, 0),
    ],
)
def test_a_small_element_just_past_benchdnns_threshold_fails(line, result, threshold, benchdnn, monkeypatch):
    run = Sample.run

    def moved(self, plan):
        stored = run(self, plan)
        sizes = np.abs(stored[result])
        stored[result][np.where(sizes > 1e-5, sizes, np.inf).argmin()] *= 1 + threshold + 2 * EPSILON
        return stored

    assert benchdnn(f"--fill=integer {line}")[1] == ["PASSED"]
    monkeypatch.setattr(Sample, "run", moved)
    assert "FAILED (errors:1 " in benchdnn(f"--fill=integer {line}")[2]


@pytest.mark.parametrize(
    ("line", "threshold"),
    [("--lnorm --dir=BWD_D 3x50", 5e-7), ("--conv --alg=wino ic16ih12oc20kh3ph1", 2e-5)],
)
def test_errors_whose_norm_is_just_past_benchdnns_threshold_fail(line, threshold, benchdnn, monkeypatch):
    run = Sample.run

    def moved(self, plan):
        return [item + np.float32(1.3 * threshold * np.sqrt(np.mean(item**2))) for item in run(self, plan)]

    monkeypatch.setattr(Sample, "run", moved)
    assert benchdnn(f"--fill=integer {line}")[1] == ["FAILED"]


def test_padding_that_is_not_zeros_fails(benchdnn, monkeypatch):
    run = Sample.run
    monkeypatch.setattr(Sample, "run", lambda *given: [np.append(run(*given)[0][:-1], np.float32(1))])
    assert benchdnn("--reorder --dtag=aBx4b 2x3x5")[1] == ["FAILED"]


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("--dt=f64", "SKIPPED"),
        ("--dir=BWD_D --attr-post-ops=relu", "SKIPPED"),
        ("--strides=1x1x1x1::", "SKIPPED"),
        ("--mb=1000000000", "SKIPPED"),
        ("--attr-rounding-mode=dst:stochastic", "UNIMPLEMENTED"),
        ("--attr-scales=src1:common:2", "UNIMPLEMENTED"),
        ("--cold-cache=all", "UNIMPLEMENTED"),
        ("--dt=f32:f32", "INVALID_ARGUMENTS"),
    ],
)
def test_what_is_not_run_does_not_pass_and_the_batch_goes_on(words, verdict, benchdnn):
    _, verdicts, output = benchdnn(f"--conv {words} ic4ih8oc4kh3 --reset --cold-cache= ic4ih8oc4kh3")
    assert verdicts == [verdict, "PASSED"]
    assert "tests:2 passed:1 " in output


@pytest.mark.parametrize(
    "word",
    [
        "--cold-cash=all",
        "--dt=f33",
        "--attr-scales=wei:per_ic",
        "--attr-scales=src:common",
        "--attr-fpmath=b16",
        "--graph",
        "--summary=fails",
        "--fast-ref=maybe",
    ],
)
def test_a_mistyped_word_is_an_error_after_the_earlier_cases(word, benchdnn):
    status, verdicts, output = benchdnn(f"--conv ic4ih8oc4kh3 {word} ic4ih8oc4kh3")
    assert (status, verdicts) == (1, ["PASSED"])
    assert word.partition("=")[0] in output.partition("demitasse: error")[2]


def test_a_repro_line_runs_the_same_case(benchdnn):
    for line in PROBLEMS + MORE_PROBLEMS:
        repros = re.findall("__REPRO: (.*)", benchdnn(f"--mode=L {line}")[2])
        assert re.findall("__REPRO: (.*)", benchdnn(" --reset ".join(repros))[2]) == repros != []


def test_the_kernels_of_many_cases_are_compiled_together(benchdnn, device, monkeypatch):
    asked, compile = [], device.compile
    monkeypatch.setattr(device, "compile", lambda kernels: asked.append(set(kernels)) or compile(kernels))
    assert benchdnn("--eltwise --alg=abs,square,exp 3x50")[0] == 0
    assert len(asked[0]) == 3


def test_the_perf_template_counts_only_taps_inside_the_image(benchdnn):
    _, _, output = benchdnn(
        "--mode=P --fix-times-per-prb=2 --conv --perf-template=ops,%ops% mb1ic2iw4oc3kw3pw1"
    )
    assert f"\nops,{2 * 2 * 3 * 10}\n" in output


def test_the_csv_template_has_the_drivers_own_columns(benchdnn):
    output = benchdnn("--mode=S --perf-template=csv --ip ic4oc3 --shuffle --group=2 2x4")[2]
    assert "\nperf,engine,impl,name,dir,sdt,bia_dt,stag,wtag,dtag,attr,desc,Gops," in output
    assert ",FWD_D,f32,abx,2,1,,2x4,0," in output


def test_the_later_of_two_opposite_filters_holds(benchdnn):
    line = "--matmul --skip-impl=ref --impl=ref 4x4:4x4 --skip-impl=none 4x4:4x4"
    _, verdicts, output = benchdnn(line)
    assert verdicts == ["PASSED"] * 2
    assert re.findall(r"REPRO:.*(--\S*impl=\S+) 4x4", output) == ["--impl=ref", "--skip-impl=none"]
    assert output.count("--impl=") == 1


def test_summaries_can_be_chosen(benchdnn):
    cases = "--matmul --impl=ref 4x4:4x4 4x4:5x4"
    assert re.search(r"portable : 1 \(100%\)\n=== Failed", benchdnn(cases)[2])
    output = benchdnn(f"--summary=no-failures+no-impl+impl-csv {cases}")[2]
    assert "===" not in output and "\nbenchdnn_summary,impl_names,portable:1\n" in output


def test_an_option_after_the_last_descriptor_is_not_silent(benchdnn, warned):
    benchdnn("--mode=L --conv ic4ih8oc4kh3 --dir=BWD_D")
    assert ["--dir=BWD_D came too late" in text for text in warned] == [True]


def test_batch_files_nest_and_survive_windows(benchdnn):
    Path("lists").mkdir()
    Path("lists/outer").write_bytes("\ufeff# é\r\n--dir=FWD_B,\\\r\nBWD_D\r\n--batch=inner\r\n".encode())
    Path("lists/inner").write_text('ic4ih8oc4kh3n"a*4"\tic1ih3oc1kh1 # two\n')
    assert benchdnn("--mode=L --conv --batch=lists/outer")[1] == ["LISTED"] * 4


def test_batch_files_are_found_in_the_drivers_folder(benchdnn):
    Path("inputs/sum").mkdir(parents=True)
    Path("inputs/sum/shapes").write_text("3x4")
    assert benchdnn("--mode=L --sum --batch=shapes")[1] == ["LISTED"]


def test_an_empty_batch_file_is_not_silent(benchdnn, warned):
    Path("empty").write_text("# nothing yet\n")
    benchdnn("--conv --batch=empty")
    assert ["Nothing was run" in text for text in warned] == [True]


def test_verbose_lines_can_be_run_again(benchdnn, monkeypatch, capsys):
    monkeypatch.setenv("DEMITASSE_VERBOSE", "1")
    loaded(fully_convolutional()).forward()
    monkeypatch.delenv("DEMITASSE_VERBOSE")
    lines = [
        line.split(",") for line in capsys.readouterr().err.splitlines() if line.split(",")[1:2] == ["exec"]
    ]
    assert {"conv", "pool"} <= {fields[3] for fields in lines}
    for _, _, _, op, _, options, _, descriptor, _ in lines:
        assert benchdnn(f"--{op} {options} {descriptor}")[:2] == (0, ["PASSED"])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_a_mutated_descriptor_gives_a_result_or_a_message(seed, benchdnn):
    draw, seen = random.Random(seed), set()
    pieces = [*"0123459x:_-n.", "kh", "ph", "sh", "dh", "oh", "g", "id", "99999999999", "", "é"]
    for _ in range(60):
        driver, *words = draw.choice(PROBLEMS).split()
        text = draw.choice([word for word in words if not word.startswith("-")])
        for _ in range(draw.randint(1, 2)):
            place = draw.randrange(len(text))
            text = text[:place] + draw.choice(pieces) + text[place + draw.randint(0, 1) :]
        status, verdicts, output = benchdnn(f"{driver} {text}")
        assert "FAILED" not in verdicts, output
        assert not status or verdicts or "demitasse: error" in output
        seen.add(status)
    assert seen == {0, 1}
