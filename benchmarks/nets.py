"""The nets that are timed, defined once and built both as a prototxt and as a PyTorch module."""

from dataclasses import dataclass, field
from functools import partial

DL_MNIST = {
    "nw_1.1": (3, [32, 48, 64, 80, 1, 112, 128, 144, 160, 176]),
    "nw_1.2": (5, [32, 64, 1, 128, 160]),
    "nw_1.3": (7, [48, 1, 144, 192]),
    "nw_2": (3, [64, 128, 256, 512, 1024, 2000]),
}


@dataclass
class Layer:
    type: str
    name: str
    bottoms: list[str]
    top: str
    settings: dict[str, object]


@dataclass
class Net:
    """Each method adds layers and returns the name of their top."""

    image: tuple[int, int, int]
    layers: list[Layer] = field(default_factory=list)

    def add(self, type: str, *bottoms: str, in_place: bool = False, **settings: object) -> str:
        name = f"{type.lower()}{len(self.layers)}"
        self.layers.append(Layer(type, name, list(bottoms), bottoms[0] if in_place else name, settings))
        return self.layers[-1].top

    def relu(self, x: str) -> str:
        return self.add("ReLU", x, in_place=True)

    def convolve(
        self, x: str, filters: int, size: int, stride: int = 1, pad: int = 0, **settings: object
    ) -> str:
        return self.add(
            "Convolution", x, num_output=filters, kernel_size=size, stride=stride, pad=pad, **settings
        )

    def rectified(self, x: str, filters: int, size: int, group: int = 1) -> str:
        return self.relu(self.convolve(x, filters, size, pad=size // 2, group=group))

    def normalized(self, x: str, filters: int, size: int, stride: int = 1, group: int = 1) -> str:
        x = self.convolve(x, filters, size, stride, size // 2, group=group, bias_term=False)
        return self.add("Scale", self.add("BatchNorm", x, in_place=True), in_place=True, bias_term=True)

    def pool(self, x: str, size: int, stride: int, pad: int = 0) -> str:
        return self.add("Pooling", x, pool="MAX", kernel_size=size, stride=stride, pad=pad)

    def average(self, x: str) -> str:
        return self.add("Pooling", x, pool="AVE", global_pooling=True)

    def connect(self, x: str, *widths: int) -> str:
        for width in widths[:-1]:
            x = self.relu(self.add("InnerProduct", x, num_output=width))
        return self.add("InnerProduct", x, num_output=widths[-1])

    def prototxt(self, batch: int, *, training: bool = False) -> str:
        """For training, the last layer, a softmax, becomes a loss on a second input."""
        dimensions = " ".join(f"dim: {size}" for size in (batch, *self.image))
        lines = [f'name: "data" type: "Input" top: "data" input_param {{ shape {{ {dimensions} }} }}']
        for layer in self.layers:
            type, bottoms = layer.type, layer.bottoms
            if training and type == "Softmax":
                lines.append(
                    f'name: "label" type: "Input" top: "label" input_param {{ shape {{ dim: {batch} }} }}'
                )
                type, bottoms = "SoftmaxWithLoss", [*bottoms, "label"]
            words = [f'name: "{layer.name}" type: "{type}"', *(f'bottom: "{name}"' for name in bottoms)]
            settings = " ".join(f"{key}: {value}" for key, value in layer.settings.items())
            section = {"InnerProduct": "inner_product"}.get(type, type.lower())
            words += [f'top: "{layer.top}"', f"{section}_param {{ {settings} }}" if settings else ""]
            lines.append(" ".join(words))
        return "".join(f"layer {{ {line} }}\n" for line in lines)


def dl_mnist(name: str) -> Net:
    net, x = Net((1, 28, 28)), "data"
    size, widths = DL_MNIST[name]
    for width in widths:
        x = net.convolve(x, width, size, bias_term=False)
    return net


def lenet() -> Net:
    net = Net((1, 28, 28))
    x = net.pool(net.convolve("data", 20, 5), 2, 2)
    x = net.pool(net.convolve(x, 50, 5), 2, 2)
    net.add("Softmax", net.connect(x, 500, 10))
    return net


def alexnet() -> Net:
    net = Net((3, 227, 227))
    x = net.pool(net.add("LRN", net.relu(net.convolve("data", 96, 11, 4)), alpha=1e-4), 3, 2)
    x = net.pool(net.add("LRN", net.rectified(x, 256, 5, group=2), alpha=1e-4), 3, 2)
    x = net.rectified(net.rectified(net.rectified(x, 384, 3), 384, 3, group=2), 256, 3, group=2)
    net.add("Softmax", net.connect(net.pool(x, 3, 2), 4096, 4096, 1000))
    return net


def googlenet() -> Net:
    net = Net((3, 224, 224))
    x = net.add("LRN", net.pool(net.relu(net.convolve("data", 64, 7, 2, 3)), 3, 2), alpha=1e-4)
    x = net.add("LRN", net.rectified(net.rectified(x, 64, 1), 192, 3), alpha=1e-4)
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    for stage in stages:
        x = net.pool(x, 3, 2)
        for one, before_three, three, before_five, five, pooled in stage:
            x = net.add(
                "Concat",
                net.rectified(x, one, 1),
                net.rectified(net.rectified(x, before_three, 1), three, 3),
                net.rectified(net.rectified(x, before_five, 1), five, 5),
                net.rectified(net.pool(x, 3, 1, 1), pooled, 1),
            )
    net.add("Softmax", net.connect(net.average(x), 1000))
    return net


def resnet50() -> Net:
    net = Net((3, 224, 224))
    x = net.pool(net.relu(net.normalized("data", 64, 7, 2)), 3, 2)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = x if block else net.normalized(x, 4 * width, 1, stride)
            x = net.relu(net.normalized(net.relu(net.normalized(x, width, 1, stride)), width, 3))
            x = net.relu(net.add("Eltwise", shortcut, net.normalized(x, 4 * width, 1)))
    net.add("Softmax", net.connect(net.average(x), 1000))
    return net


def vgg16() -> Net:
    net, x = Net((3, 224, 224)), "data"
    for width, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(layers):
            x = net.rectified(x, width, 3)
        x = net.pool(x, 2, 2)
    net.add("Softmax", net.connect(x, 4096, 4096, 1000))
    return net


def squeezenet() -> Net:
    """Version 1.1."""
    net = Net((3, 227, 227))
    x = net.relu(net.convolve("data", 64, 3, 2))
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.pool(x, 3, 2)
        for width in stage:
            x = net.rectified(x, width, 1)
            x = net.add("Concat", net.rectified(x, 4 * width, 1), net.rectified(x, 4 * width, 3))
    net.add("Softmax", net.average(net.rectified(x, 1000, 1)))
    return net


def mobilenet_v1(size: int = 224) -> Net:
    net, width = Net((3, size, size)), 32
    x = net.relu(net.normalized("data", width, 3, 2))
    for filters in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        x = net.relu(net.normalized(x, width, 3, 2 if 64 < filters > width else 1, group=width))
        x, width = net.relu(net.normalized(x, filters, 1)), filters
    net.add("Softmax", net.convolve(net.average(x), 1000, 1))
    return net


def mobilenet_v2() -> Net:
    """As it was published for Caffe: plain ReLUs, and 14 x 14 images from the eleventh block on."""
    net, width = Net((3, 224, 224)), 32
    x = net.relu(net.normalized("data", width, 3, 2))
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 1), (6, 96, 3, 2), (6, 160, 3, 2)
    for expansion, filters, blocks, stride in (*stages, (6, 320, 1, 1)):
        for block in range(blocks):
            wide = width * expansion
            y = net.relu(net.normalized(x, wide, 1))
            y = net.relu(net.normalized(y, wide, 3, 1 if block else stride, group=wide))
            y = net.normalized(y, filters, 1)
            x, width = net.add("Eltwise", x, y) if block else y, filters
    x = net.average(net.relu(net.normalized(x, 1280, 1)))
    net.add("Softmax", net.convolve(x, 1000, 1))
    return net


def efficientnet_b0() -> Net:
    net, width = Net((3, 224, 224)), 32

    def swish(x: str) -> str:
        return net.add("Swish", x)

    x = swish(net.normalized("data", width, 3, 2))
    stages = (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3), (6, 112, 3, 1, 5)
    for expansion, filters, blocks, stride, size in (*stages, (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)):
        for block in range(blocks):
            wide = width * expansion
            y = swish(net.normalized(x, wide, 1)) if expansion > 1 else x
            y = swish(net.normalized(y, wide, size, 1 if block else stride, group=wide))
            gate = net.connect(swish(net.connect(net.average(y), width // 4)), wide)
            y = net.normalized(net.add("Scale", y, net.add("Sigmoid", gate), axis=0), filters, 1)
            x, width = net.add("Eltwise", x, y) if block else y, filters
    net.add("Softmax", net.connect(net.average(swish(net.normalized(x, 1280, 1))), 1000))
    return net


NETS = {name: partial(dl_mnist, name) for name in DL_MNIST} | {
    define.__name__: define
    for define in (alexnet, googlenet, resnet50, vgg16, squeezenet, mobilenet_v1, mobilenet_v2, lenet)
}
NETS |= {"mobilenet_v1_160": partial(mobilenet_v1, 160), "efficientnet_b0": efficientnet_b0}
