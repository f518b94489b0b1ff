"""`demitasse benchdnn`. Its words are read from left to right, so it has a parser of its own."""

from demitasse.workloads.benchdnn import options
from demitasse.workloads.benchdnn.drivers import DRIVERS
from demitasse.workloads.benchdnn.runner import Runner
from demitasse.workloads.onednn import environment

_HELP = """\
usage: benchdnn --DRIVER {{OPTION | DESCRIPTOR | --batch=FILE}}...

Check and time single primitives, with the command line of oneDNN's benchdnn. Options persist, and a
descriptor runs at once under every combination of the values in their comma lists.

options of all drivers:
  --mode=C              C check, P time, CP both, F time for 10 ms, S time one run, R run, I create,
                        L list, B run twice and compare bits
  --engine=cpu          cpu, gpu[:N], or a device such as opencl:0 (also -device NAME)
  --impl=LIST           kernels' names or kinds, or all to try each
  --skip-impl=LIST      leave out the kernels whose names hold one of these
  --fill=both           check with integer numbers, real ones, or both
  --attr-post-ops=OPS   such as sum:0.5+relu+add:f32:per_oc
  --attr-scales=LIST    such as src:common:0.5+wei:per_oc; likewise --attr-zero-points
  --attr-dropout=P      with an optional :SEED
  --match=REGEX         run only the problems that it finds
  --max-ms-per-prb=3000, --fix-times-per-prb=0, --perf-template=def
  --summary=LIST        such as no-impl+impl-csv+no-failures
  --reset               restore the driver's options
  -vN                   1 problems, 5 kernels, 6 statistics, 99 every element

types: f32 bf16 f16 s32 s8 u8 f8_e5m2 f8_e4m3 f4_e2m1 s4 u4, and e8m0 for scales
variables: ONEDNN_VERBOSE, ONEDNN_MAX_CPU_ISA, ONEDNN_JIT_DUMP, ONEAPI_DEVICE_SELECTOR

drivers, with their own options' defaults:
{drivers}

example:
  benchdnn --conv --dir=FWD_B,BWD_D --impl=all mb1ic32ih28oc64kh3ph1"""


def _drivers() -> str:
    return "\n".join(
        f"  --{name:11}"
        + " ".join(options.word(key, option.default) for key, option in driver.options.items())
        for name, driver in DRIVERS.items()
    )


def main(arguments: list[str]) -> int:
    if not arguments or {"-h", "-help", "--help"} & set(arguments):
        print(_HELP.format(drivers=_drivers()))
        return 0
    words, rest = [], iter(arguments)
    for word in rest:  # every other command takes a space here
        words.append(f"--engine={next(rest, '')}" if word in ("-device", "--device") else word)
    with environment.dumping():
        return Runner().run(words)
