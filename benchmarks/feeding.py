"""Time how fast images get from files to a net, as a user's program sees it.

pip install ".[cuda]" torch torchvision
python benchmarks/feeding.py                       # on made-up photos
python benchmarks/feeding.py --photos FOLDER       # on yours; a few dozen are enough
python benchmarks/feeding.py --device cpu --net lenet --precision fp32 --batch 8 --seconds 0.3 --small 500
"""

import argparse
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
from nets import NETS
from PIL import Image, ImageOps
from rounds import header, row

os.environ.setdefault("GLOG_minloglevel", "1")
os.environ["DEMITASSE_DATA_CACHE_MEGABYTES"] = "0"  # each image is decoded each time, as in a large set

import caffe
from demitasse import system
from demitasse.data.database import Database
from demitasse.data.workers import WORKERS_VARIABLE

SIDE, CROP, MEAN, CLASSES = 256, 224, 120, 10
# The first is PyTorch's usual recipe. The others leave the mean and the scale to the device, as we do.
LOADERS = "Pillow, floats", "Pillow, bytes", "torchvision.io, bytes"
# Its peers only cut and mirror a random box, as if they too left the rest to the device.
AUGMENTED = "ImageData, augmented"
RANDOM_BOX = (
    f"crop_size: {CROP} random_aspect_ratio_param {{ min_area_ratio: 0.08 aspect_ratio_change: 0.866 }}"
)
ON_THE_DEVICE = """bgr2rgb: true max_rotation_angle: 15 erase_param {} distort_param {
  brightness_prob: 1 brightness_delta: 32 contrast_prob: 1 contrast_lower: 0.6 contrast_upper: 1.4
  saturation_prob: 1 saturation_lower: 0.6 saturation_upper: 1.4 hue_prob: 1 hue_delta: 18 }"""
PARTS = "decoding", "training", "peer", "converting"


def made_up(random: np.random.Generator, height: int, width: int, quality: int) -> bytes:
    """Noise with a photo's spectrum. At quality 92 it has about as many bits a pixel as ImageNet."""
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) ** 1.25 + 1 / width
    planes = np.fft.irfft2(
        np.fft.rfft2(random.normal(size=(3, height, width))) / frequencies, (height, width)
    )
    pixels = 120 + (planes[0] + 0.4 * planes) * 45 / planes.std()
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8).transpose(1, 2, 0)).save(
        file, "JPEG", quality=quality
    )
    return file.getvalue()


def write_folders(folder: str, contents: list[bytes], count: int) -> list[str]:
    """`count` names in class folders. Hard links take far less time to make than files."""
    names = [f"{folder}/{number % CLASSES}/{number:06d}.jpg" for number in range(count)]
    for label in range(CLASSES):
        os.makedirs(f"{folder}/{label}")
    for number, name in enumerate(names):
        if number < len(contents):
            Path(name).write_bytes(contents[number])
        else:
            os.link(names[number % len(contents)], name)
    return names


def convert(*arguments: str, workers: int | None = None) -> float:
    """The seconds of the whole command."""
    settings = {WORKERS_VARIABLE: str(workers)} if workers else {}
    start = time.perf_counter()
    command = [sys.executable, "-m", "demitasse", "convert_imageset", *arguments]
    subprocess.run(command, check=True, env=os.environ | settings)
    return time.perf_counter() - start


def planes(file: str | io.BytesIO) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB")).transpose(2, 0, 1)[::-1]


def resized(name: str) -> np.ndarray:
    """Bilinear in floats, which Caffe's fixed-point result is within 1 of."""
    pixels = planes(name).astype(float)
    for axis in (1, 2):
        last = pixels.shape[axis] - 1
        centres = ((np.arange(SIDE) + 0.5) * (last + 1) / SIDE - 0.5).clip(0, last)
        before, share = centres.astype(int), (centres % 1).reshape(-1, *[1] * (2 - axis))
        pixels = (
            pixels.take(before, axis) * (1 - share) + pixels.take(np.minimum(before + 1, last), axis) * share
        )
    return pixels


def random_box(name: str, layer: object, number: int) -> np.ndarray:
    """The box that the layer has drawn, from the photo at its full size."""
    image = ImageOps.exif_transpose(Image.open(name)).convert("RGB")
    resizing, key, _ = layer.transformer.framing.resize(number, layer.seed)
    image = image.resize((CROP, CROP), Image.Resampling.BILINEAR, resizing.cut(image.size[::-1], key).box)
    return np.asarray(image).transpose(2, 0, 1)[::-1]


def datums(path: str) -> Iterator[tuple[str, object]]:
    for key, value in Database(path, "lmdb"):
        yield key.decode().partition("_")[2], caffe.proto.caffe_pb2.Datum.FromString(value)


def data_layer(kind: str, batch: int) -> str:
    source = {
        "Data": 'data_param { source: "photos_lmdb" backend: LMDB',
        "ImageData": f'image_data_param {{ source: "list.txt" new_height: {SIDE} new_width: {SIDE}',
        AUGMENTED: 'image_data_param { source: "list.txt"',
    }[kind]
    kind = kind.partition(",")[0]
    return f'name: "data" type: "{kind}" top: "data" top: "label" {source} batch_size: {batch} }}'


def rate(step: Callable[[], int], seconds: float, warm_up: float) -> float:
    """Images a second. `step` does some, and says how many."""
    for span in (warm_up, seconds):
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() < start + span:
            count += step()
    return count / (time.perf_counter() - start)


def decoding(kind: str, workers: int, names: list[str], options: argparse.Namespace) -> str:
    """A data layer alone, with no net after it. Its batches are checked once the workers are running."""
    os.environ[WORKERS_VARIABLE] = str(workers)
    transform = f"transform_param {{ {RANDOM_BOX} }}" * (kind == AUGMENTED)
    Path("reader.prototxt").write_text(f"layer {{ {data_layer(kind, options.batch)} {transform} }}")
    net = caffe.Net("reader.prototxt", caffe.TRAIN, device="cpu")
    del os.environ[WORKERS_VARIABLE]
    layer, seen = net.layers[0], itertools.count()

    def step() -> int:
        layer.feed()
        next(seen)
        return options.batch

    rate(step, 0, options.seconds * 0.8)
    start, before = time.perf_counter(), (time.process_time(), time.thread_time())
    speed = rate(step, options.seconds * 0.5, 0)
    count = speed * (time.perf_counter() - start) + options.batch
    process, thread = (
        (now - then) / count for now, then in zip((time.process_time(), time.thread_time()), before)
    )
    result, first = net.forward(), next(seen) * options.batch
    for place in (0, options.batch // 2, options.batch - 1):
        number = (first + place) % len(names)
        if kind == "Data":
            expected = planes(io.BytesIO(next(itertools.islice(datums("photos_lmdb"), number, None))[1].data))
        elif kind == AUGMENTED:
            expected = random_box(names[number], layer, first + place)
        else:
            expected = resized(names[number])
        errors = abs(result["data"][place] - expected)
        # For a random box, a large photo is decoded at a fraction of its size.
        is_wrong = errors.mean() > 4 if kind == AUGMENTED else errors.max() > (kind != "Data")
        if is_wrong or result["label"][place] != number % CLASSES:
            sys.exit(f"{kind} gives the wrong image or label for record {number}")
    return f"{speed:,.0f} ({process * 1e6:.0f}, {thread * 1e6:.0f})"


def training(kind: str, options: argparse.Namespace) -> float:
    """With `Input`, the batch stays on the device."""
    model = NETS[options.net]()
    model.image = 3, CROP, CROP
    layers = model.prototxt(options.batch, training=True).splitlines()
    if kind != "Input":
        framing = f"{RANDOM_BOX} {ON_THE_DEVICE}" if kind == AUGMENTED else f"crop_size: {CROP}"
        transform = f"{framing} mirror: true mean_value: {MEAN} scale: 0.017"
        layers = [line for line in layers if '"Input"' not in line]
        layers.insert(0, f"layer {{ {data_layer(kind, options.batch)} transform_param {{ {transform} }} }}")
    filler = '_param { weight_filler { type: "msra" } num_output'
    Path("net.prototxt").write_text("\n".join(layers).replace("_param { num_output", filler))
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" lr_policy: "fixed" base_lr: 1e-4 momentum: 0.9 weight_decay: 1e-4'
    )
    solver = caffe.get_solver("solver.prototxt", device=options.device, precision=options.precision, keep=[])
    if kind == "Input":
        solver.net.blobs["data"].data[...] = np.random.default_rng(0).normal(size=(3, CROP, CROP))
    steps = 20 if options.device != "cpu" else 1
    solver.step(steps)
    solver.tune()
    solver.step(steps)
    loss = solver.net.outputs[0]

    def step() -> int:
        solver.step(steps)
        if not np.isfinite(solver.net.blobs[loss].data):  # reading it waits for the device
            sys.exit(f"the loss is not finite with {kind}")
        return steps * options.batch

    return rate(step, 2 * options.seconds, options.seconds)


def data_loader(way: str, kind: str, workers: int, options: argparse.Namespace) -> float:
    """The loader alone, so no training can be faster."""
    import torch
    from torchvision import datasets, transforms
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    kit = v2 if way == "torchvision.io, bytes" else transforms
    steps = (
        [kit.RandomResizedCrop(CROP)]
        if kind == AUGMENTED
        else [kit.Resize((SIDE, SIDE)), kit.RandomCrop(CROP)]
    )
    steps.append(kit.RandomHorizontalFlip())
    if way == "Pillow, floats":
        steps += [kit.ToTensor(), kit.Normalize([0.47] * 3, [0.23] * 3)]
    elif way == "Pillow, bytes":
        steps.append(kit.PILToTensor())
    loader = {"loader": lambda path: decode_image(path, "RGB")} if kit is v2 else {}
    images = datasets.ImageFolder("photos", kit.Compose(steps), **loader)
    sampler = torch.utils.data.RandomSampler(images, replacement=True, num_samples=10**8)
    batches = iter(
        torch.utils.data.DataLoader(
            images, options.batch, sampler=sampler, num_workers=workers, multiprocessing_context="fork"
        )
    )

    def step() -> int:
        """Workers deliver in bursts, so a round has a batch from each."""
        shapes = [tuple(next(batches)[0].shape) for _ in range(workers)]
        assert set(shapes) == {(options.batch, 3, CROP, CROP)}
        return workers * options.batch

    return rate(step, options.seconds * 0.7, 0)


def converting(random: np.random.Generator, options: argparse.Namespace) -> None:
    small = [made_up(random, 32, 32, 75) for _ in range(200)]
    write_folders("small", small, options.small)
    large = io.BytesIO()
    Image.fromarray(
        np.tile(np.asarray(Image.open(io.BytesIO(made_up(random, 500, 500, 90)))), (6, 8, 1))
    ).save(large, "JPEG", quality=90)
    cores = system.core_count()
    write_folders("large", [large.getvalue()], count := max(options.small // 1500, 2) * cores)
    write_folders("few", [large.getvalue()], few := max(options.small // 4000, 2))
    size = "-resize_height", str(SIDE), "-resize_width", str(SIDE)
    header("convert_imageset, start to end", "Images", "Workers", "Images/s")
    row("32 x 32", options.small, cores, f"{options.small / convert('small', 'small_lmdb'):,.0f}")
    row("3,000 x 4,000, resized", few, 1, f"{few / convert(*size, 'few', 'few_lmdb', workers=1):,.1f}")
    row("3,000 x 4,000, resized", count, cores, f"{count / convert(*size, 'large', 'large_lmdb'):,.1f}")
    expected, seen = [planes(io.BytesIO(content)).tobytes() for content in small], set()
    for name, datum in datums("small_lmdb"):
        seen.add(number := int(Path(name).stem))
        if (datum.data, datum.label) != (expected[number % len(small)], number % CLASSES):
            sys.exit(f"{name} is wrong in the database")
    stored = {datum.data for _, datum in datums("large_lmdb")}
    error = np.frombuffer(stored.pop(), np.uint8) - resized("large/0/000000.jpg").ravel()
    if len(seen) != options.small or stored or abs(error).max() > 1:
        sys.exit("a database lacks images, or has wrong ones")


def measure(options: argparse.Namespace, photos: list[bytes], random: np.random.Generator) -> None:
    cores = system.core_count()
    names = write_folders("photos", photos, 5 * options.batch + 1)
    Path("list.txt").write_text("".join(f"{name} {n % CLASSES}\n" for n, name in enumerate(names)))
    size = "-resize_height", str(SIDE), "-resize_width", str(SIDE)
    convert(*size, "-encode_type", "jpg", "./", "list.txt", "photos_lmdb")
    pixels = np.mean([np.prod(Image.open(io.BytesIO(photo)).size) for photo in photos])
    stored = np.mean([len(datum.data) for _, datum in datums("photos_lmdb")])
    print(f"{system.processor_name()}, {cores} cores; batches of {options.batch}")
    mean = np.mean(list(map(len, photos)))
    print(f"A photo has {pixels:,.0f} pixels and {mean:,.0f} bytes, and {stored:,.0f} in the LMDB")
    peers = {}
    if "peer" in options.parts:  # first, since it forks
        counts = sorted({max(cores * 3 // 4, 1), cores, cores * 5 // 4})
        header("DataLoader alone, images/s", *(f"{count} workers" for count in counts))
        for kind, way in itertools.product(("ImageData", AUGMENTED), LOADERS):
            rates = [data_loader(way, kind, count, options) for count in counts]
            row(way + ", random boxes" * (kind == AUGMENTED), *(f"{value:,.0f}" for value in rates))
            peers[kind, way] = max(rates)
    if "decoding" in options.parts:
        counts = sorted({min(count, cores) for count in (1, 4, 8, 16)})
        title = (
            "Data layer alone, images/s (microseconds an image in the main process, and in its main thread)"
        )
        header(title, *(f"{count} workers" for count in counts))
        for kind in ("Data", "ImageData", AUGMENTED):
            row(kind, *(decoding(kind, count, names, options) for count in counts))
    if "training" in options.parts:
        ratios = [f"Times DataLoader with {way}" for way in LOADERS if peers]
        header(
            f"Training {options.net} in {options.precision}", "Images/s", "Of what the device takes", *ratios
        )
        most = 0.0
        for kind in ("Input", "Data", "ImageData", AUGMENTED):
            speed = training(kind, options)
            most = most or speed
            ratios = [
                f"{speed / peers[kind, way]:.2f}" if (kind, way) in peers else "" for way in LOADERS if peers
            ]
            row(kind, f"{speed:,.0f}", f"{speed / most:.0%}", *ratios)
    if "converting" in options.parts:
        converting(random, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--net", choices=NETS, default="resnet50")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=1.2, help="about how long each figure takes")
    parser.add_argument("--small", type=int, default=50_000, help="how many small images are converted")
    options, random = parser.parse_args(), np.random.default_rng(0)
    if options.photos:
        paths = sorted(path for path in options.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        photos = [path.read_bytes() for path in paths[: 5 * options.batch]]
    else:
        photos = [made_up(random, *size, 92) for size in [(375, 500), (500, 375), (333, 500), (480, 640)] * 2]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        measure(options, photos, random)


if __name__ == "__main__":
    main()
