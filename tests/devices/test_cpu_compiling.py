"""Compiling for the CPU when compilers, folders and signals do not help."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from devices.drivers import require

from demitasse import system
from demitasse.devices.cpu import loading
from demitasse.devices.cpu.compiler import Compiler
from demitasse.errors import CompileError

pytestmark = pytest.mark.skipif(system.WINDOWS, reason="these play a system's compiler with a shell script")

_ANSWER = "int answer(void) { return 42; }"
_RELU = """
import demitasse
open("net.prototxt", "w").write('''
    layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 2 } } }
    layer { name: "r" type: "ReLU" bottom: "x" top: "y" }''')
try:
    print(demitasse.load("net.prototxt", device="cpu")([-1, 2])["y"].tolist())
except demitasse.Error as error:
    print(error)
"""


@pytest.fixture
def cc(tmp_path, monkeypatch):
    """Puts a script first on the path as `cc`. In it, $real is the true compiler."""
    real = shutil.which("cc")
    require(real, "a C compiler")
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def install(text, interpreter="/bin/sh"):
        path = tmp_path / "bin" / "cc"
        path.parent.mkdir()
        path.write_text(
            f"#!{interpreter}\nreal={shlex.quote(real)} here={shlex.quote(str(tmp_path))}\n{text}\n"
        )
        path.chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("text", "interpreter"),
    [
        ("echo 'xcode-select: note: No developer tools were found' >&2; exit 1", "/bin/sh"),
        ("kill -SEGV $$", "/bin/sh"),
        ("exit 0", "/bin/sh"),
        ("echo 'for another machine' > kernel.so", "/bin/sh"),
        ("echo 'extern int absent; int *use = &absent;' >> kernel.c; $real \"$@\"", "/bin/sh"),
        ("", "/no/such/program"),
    ],
)
def test_a_compiler_that_fails_gives_way_to_zig(text, interpreter, cc):
    cc(text, interpreter)
    compiler = Compiler([])
    assert loading.load_library("answer", compiler.build(_ANSWER)).answer() == 42
    assert Path(compiler.command[0]).name == "zig"


def test_a_report_names_the_compiler_that_works(cc):
    cc("exit 1")
    assert "zig (clang version" in Compiler([]).description


def test_a_fault_in_the_source_does_not_count_against_the_compiler(cc):
    cc('exec $real "$@"')
    compiler = Compiler([])
    with pytest.raises(CompileError, match="misspelt"):
        compiler.build("int answer(void) { return misspelt; }")
    assert Path(compiler.command[0]).name == "cc"


def relu(before="", **settings):
    """In a process that has only these variables."""
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-B", "-c", f"{before}\n{_RELU}"]
    result = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result.stdout.strip()


def test_no_compiler_and_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "temporary").mkdir()
    home = tmp_path / "net.prototxt" / "home"  # below a file, so that not even root can make it
    assert relu(PATH="", HOME=str(home), TMPDIR=str(tmp_path / "temporary")) == "[0.0, 2.0]"
    assert not any((tmp_path / "temporary").iterdir())


def test_no_compiler_and_a_user_whom_the_system_does_not_know():
    """As with `docker run --user 12345`."""
    assert relu("import pwd; pwd.getpwuid = {}.__getitem__", PATH="") == "[0.0, 2.0]"
    assert os.listdir() == ["net.prototxt"]


def test_a_full_disk_is_named_as_the_cause():
    settings = {"PATH": os.environ["PATH"], "DEMITASSE_CACHE": "cache"}
    assert relu(**settings) == "[0.0, 2.0]"
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))"
    assert "Free some space, or set TMPDIR" in relu(full, **settings)


def test_the_caches_folder_stands_in_for_the_temporary_one(tmp_path, monkeypatch):
    monkeypatch.setenv("DEMITASSE_CACHE", "cache")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert loading.load_library("answer", Compiler([]).build(_ANSWER)).answer() == 42
    assert not os.listdir("cache")


def test_libraries_that_could_not_be_deleted_go_later(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "KEEPS_LOADED_FILES", True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name, age in (("demitasse-kernel-old", 3600), ("demitasse-kernel-new", 1), ("other", 3600)):
        Path(name).mkdir()
        Path(name, "0-map.so").touch()
        os.utime(name, (time.time() - age,) * 2)
    loading.in_temporary_folder(os.listdir)
    assert sorted(os.listdir()) == ["demitasse-kernel-new", "other"]


def train():
    Path("net.prototxt").write_text("""
        layer { name: "d" type: "DummyData" top: "x" top: "l" dummy_data_param {
                shape { dim: [8, 16] } shape { dim: 8 } data_filler { value: 1 } data_filler { value: 0 } } }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 3 } }
        layer { name: "acc" type: "Accuracy" bottom: "fc" bottom: "l" top: "acc" include { phase: TEST } }
        layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "l" top: "loss" }""")
    Path("solver.prototxt").write_text("""
        net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed" max_iter: 9 snapshot_prefix: "s"
        test_iter: 2 test_interval: 5 test_initialization: false solver_mode: CPU""")
    with open("log", "w") as log:
        command = [sys.executable, "-m", "demitasse", "train", "-solver", "solver.prototxt"]
        status = subprocess.call(command, stderr=log, start_new_session=True)
    assert not status, Path("log").read_text()
    return [int(path.stem.rpartition("_")[2]) for path in Path().glob("*.solverstate")]


@pytest.mark.parametrize(
    ("name", "targets", "after", "iteration"),
    [
        ("INT", "0", "Testing net", 5),  # the process group, as from a terminal
        ("TERM", "$$ $PPID", "Testing net", 5),  # one process after another, as from Slurm
        pytest.param("HUP", "0", "Testing net", 5, marks=pytest.mark.slow),
        ("TERM", "0", "", 0),
        pytest.param("USR1", "$$ $PPID", "", 0, marks=pytest.mark.slow),
    ],
)
def test_a_signal_while_compiling_brings_a_snapshot(name, targets, after, iteration, cc):
    cc(f"""
        if grep -q '{after}' "$here/log" && mkdir "$here/sent" 2>/dev/null; then
            kill -{name} {targets}
            touch "$here/survived"
        fi
        exec $real "$@" """, shutil.which("bash"))  # fmt: skip
    snapshots = train()
    assert iteration <= min(snapshots) <= iteration + 2
    assert (max(snapshots) == 9) == (name in ("HUP", "USR1"))
    assert Path("survived").exists()


@pytest.mark.parametrize("whole_group", [True, False])
def test_ctrl_c_leaves_no_compiler_running(whole_group, cc):
    cc('echo $$ >> "$here/compilers"; sleep 2; exec $real "$@"')
    process = subprocess.Popen([sys.executable, "-c", _RELU], stderr=subprocess.PIPE, start_new_session=True)
    while process.poll() is None and not (os.path.exists("compilers") and os.path.getsize("compilers")):
        time.sleep(0.01)
    (os.killpg if whole_group else os.kill)(process.pid, signal.SIGINT)
    assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
    for compiler in Path("compilers").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(compiler), 0)


def test_a_first_answer_loads_no_slow_module_that_it_does_not_need():
    script = f"{_RELU}\nimport sys; print(sorted({{'ml_dtypes', 'h5py', 'PIL'}} & set(sys.modules)))"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split("\n")[:2] == ["[0.0, 2.0]", "[]"]
