"""How much faster all cores answer for one image than one core does.

python benchmarks/cores.py [resnet50 mobilenet_v2 googlenet] [--brief]

The ceiling is a loop of bare multiply-adds, which shares no data: no net can gain more than it does.
"""

import argparse
import tempfile
from pathlib import Path

from prepare import Work, prepare
from rounds import Entrant, header, milliseconds, race, row

from demitasse import system
from demitasse.devices.cpu import host


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nets", nargs="*", default=["resnet50", "mobilenet_v2", "googlenet"])
    parser.add_argument("--brief", action="store_true", help="five rounds for each net, and not a minute")
    flags, cores = parser.parse_args(), host.thread_count()
    entrants = [Entrant(engine, count) for engine in ("demitasse", "ceiling") for count in (1, cores)]
    header(system.processor_name(), "1 thread, ms", f"{cores} threads, ms", "Speed-up", "The ceiling's")
    for net in flags.nets:
        with tempfile.TemporaryDirectory() as folder:
            prepare(Work(net), Path(folder), export=False)
            named = {f"{number}: {entrant.engine}": entrant for number, entrant in enumerate(entrants)}
            one, many, ceiling_one, ceiling_many = race(named, Path(folder), brief=flags.brief).values()
        row(
            net,
            milliseconds(one),
            milliseconds(many),
            f"{one / many:.1f}",
            f"{ceiling_one / ceiling_many:.1f}",
        )


if __name__ == "__main__":
    main()
