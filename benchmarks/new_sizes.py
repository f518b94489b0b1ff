"""Photos of ever new sizes, beside real Caffe and beside photos of one size.

python benchmarks/new_sizes.py --models FOLDER --caffe PYTHON mtcnn_pnet yoloface_50k squeezenet
python benchmarks/new_sizes.py --models FOLDER --device cuda:0 yufacedetectnet

FOLDER has a folder for each net, with its deploy.prototxt and, if it is trained, its weights.caffemodel.

A photo's time covers reshaping the net, the forward pass and copying the outputs: for MTCNN, at each level of
a pyramid. The engines take turns, each in a new process. Our kernels are in the cache, but all planning is
timed, and shows in the mean. At one size, all is planned and tuned beforehand. Answers at further new sizes
are compared with Caffe's, or else with those of a net that is loaded on the CPU for each size.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from engines import difference
from rounds import TOLERANCE, header, row

import caffe

Photo = list[tuple[int, int]]
_TURNS, _CHECKED = 10, 2


class Work(NamedTuple):
    heights: range
    widths: range
    photos: int
    is_pyramid: bool = False

    def photo(self, height: int, width: int) -> Photo:
        if not self.is_pyramid:
            return [(height, width)]
        scales = (0.3 * 0.709**level for level in range(20))
        return [(int(height * s) + 1, int(width * s) + 1) for s in scales if min(height, width) * s >= 12]


WORK = {
    "mtcnn_pnet": Work(range(300, 600), range(400, 800), 300, is_pyramid=True),
    "yoloface_50k": Work(range(56, 321, 8), range(56, 321, 8), 300),
    "squeezenet": Work(range(200, 400), range(200, 400), 100),
    "yufacedetectnet": Work(range(200, 480), range(280, 640), 100),
}


class Engine:
    def __init__(self, python: str, files: list[str], threads: int, **options: str) -> None:
        counts = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        environment = os.environ | counts | {"GLOG_minloglevel": "2"}
        if python != sys.executable:
            environment.pop("PYTHONPATH", None)  # it may lead to our `caffe`
        command = [python, Path(__file__).with_name("new_sizes_engine.py"), json.dumps([*files, options])]
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("an engine has failed"))

    def answers(self, photos: list[Photo], folder: Path, *, afresh: bool = False) -> list[np.ndarray]:
        self.ask("save", [size for photo in photos for size in photo], str(folder / "answers.npz"), afresh)
        with np.load(folder / "answers.npz") as arrays:
            return list(arrays.values())

    def close(self) -> None:
        self._process.communicate()


def _files(model: Path, folder: Path) -> list[str]:
    """A net that is not trained gets random weights."""
    prototxt, weights = model / "deploy.prototxt", model / "weights.caffemodel"
    if not weights.exists():
        net, draw, weights = caffe.Net(prototxt, caffe.TEST), np.random.default_rng(0), folder / weights.name
        for filters, *_ in net.params.values():
            filters.data[...] = draw.normal(0, (2 * filters.num / filters.count) ** 0.5, filters.shape)
        net.save(weights)
    return [str(prototxt), str(weights)]


def measure(name: str, settings: argparse.Namespace, folder: Path) -> None:
    work, files, threads = WORK[name], _files(settings.models / name, folder), settings.threads
    sizes = [(height, width) for height in work.heights for width in work.widths]
    photos = [work.photo(*size) for size in random.Random(0).sample(sizes, work.photos + _CHECKED)]
    photos, checked = photos[: work.photos], photos[work.photos :]

    def ours(device: str = settings.device) -> Engine:
        return Engine(sys.executable, files, threads, device=device)

    compiling = ours()
    compiling.ask("time", photos)
    compiling.close()
    entrants = {"new sizes": (ours(), photos)}
    if work.is_pyramid:
        middle = work.photo(*(round(statistics.mean(axis)) for axis in (work.heights, work.widths)))
        entrants["one size"] = ours(), [middle] * len(photos)
        entrants["one size"][0].ask("tune", middle)
    if settings.caffe:
        entrants["Caffe"] = Engine(settings.caffe, files, threads), photos
    for engine, _ in entrants.values():
        engine.ask("megabytes")  # so that none is still starting while another is timed
    times: dict[str, list[float]] = {key: [] for key in entrants}
    for part in np.array_split(range(len(photos)), _TURNS):
        for key, (engine, own) in entrants.items():
            times[key] += engine.ask("time", [own[number] for number in part])
    megabytes = {key: engine.ask("megabytes") for key, (engine, _) in entrants.items()}
    oracle = entrants["Caffe"][0] if settings.caffe else ours("cpu")
    actual = entrants["new sizes"][0].answers(checked, folder)
    pairs = list(zip(actual, oracle.answers(checked, folder, afresh=True), strict=True))
    for engine in {oracle, *(engine for engine, _ in entrants.values())}:
        engine.close()
    error = np.max([difference(*pair) if pair[0].shape == pair[1].shape else np.inf for pair in pairs])
    if not error <= TOLERANCE:
        sys.exit(f"{name}: the answers are off by {error:.2g}")
    for key, seconds in times.items():
        figures = [f"{1e3 * summary(seconds):.2f}" for summary in (statistics.median, statistics.mean, max)]
        row(name, key, *figures, megabytes[key], f"{error:.1e}" if key == "new sizes" else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nets", nargs="+", choices=WORK)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--caffe", help="a Python that has real Caffe, which cannot run yufacedetectnet")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    settings = parser.parse_args()
    caffe.init_log(2)
    header("Net", "Engine", "Median, ms", "Mean, ms", "Longest, ms", "Peak megabytes", "Error")
    for name in settings.nets:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, settings, Path(folder))


if __name__ == "__main__":
    main()
