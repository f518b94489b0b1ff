"""Print layers.md from the registered layers. `make layers` runs this."""

import inspect

from demitasse.layers import registry
from demitasse.layers.layer import MANY, HostLayer

_HEAD = """# Layers

All 59 types of Caffe 1.0 are here, with Clip and Swish, the types that common models need from its forks, and
those that ONNX graphs need.
Each runs on every device, except those marked as running on the host. Data layers read on the host, and
transform on the device. `make layers` generates this page from the code.

| Type | Bottoms | Tops | What it does |
| --- | --- | --- | --- |"""


def _count(limits: tuple[int, float] | None) -> str:
    if limits is None:
        return "varies"
    fewest, most = limits
    return f"{fewest} or more" if most == MANY else str(fewest) if fewest == most else f"{fewest} to {most}"


print(_HEAD)
for name, factory in sorted(registry.types().items(), key=lambda item: item[0].lower()):
    text = " ".join(inspect.getdoc(factory).split()).replace(" * ", " \N{MULTIPLICATION SIGN} ")
    bottoms, tops = (_count(getattr(factory, side, None)) for side in ("bottoms", "tops"))
    host = " Runs on the host." * (bottoms not in ("0", "varies") and issubclass(factory, HostLayer))
    print(f"| {name} | {bottoms} | {tops} | {text}{host} |")
