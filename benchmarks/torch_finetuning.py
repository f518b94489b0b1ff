"""Fine-tuning as a PyTorch user would write it with timm: the peer in finetuning.py.

usage: torch_finetuning.py TRAIN TEST EPOCHS SIZE
It prints the accuracy on TEST, and the seconds from its start to the end of the training.
"""

import sys
import time

started = time.perf_counter()

import timm  # noqa: E402
import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from torchvision import datasets, transforms  # noqa: E402

BODY_RATE, HEAD_RATE = 1e-3, 2e-2


def pictures(folder: str, *steps: object) -> datasets.ImageFolder:
    normalize = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    return datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.ToTensor(), normalize]))


def trained(folder: str, epochs: int, size: int) -> torch.nn.Module:
    data = pictures(folder, transforms.RandomResizedCrop(size, (0.5, 1)), transforms.RandomHorizontalFlip())
    torch.manual_seed(0)
    net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(data.classes))
    net.to(memory_format=torch.channels_last)
    loader = DataLoader(data, batch_size=32, shuffle=True, drop_last=True)
    head = list(net.get_classifier().parameters())
    body = [weights for weights in net.parameters() if all(weights is not other for other in head)]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": head}], fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, [BODY_RATE, HEAD_RATE], epochs * len(loader))
    loss = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            loss(net(images.contiguous(memory_format=torch.channels_last)), labels).backward()
            optimizer.step()
            rates.step()
    return net.eval()


@torch.no_grad()
def accuracy(net: torch.nn.Module, folder: str, size: int) -> float:
    data = pictures(folder, transforms.Resize(size), transforms.CenterCrop(size))
    right = [int((net(images).argmax(1) == labels).sum()) for images, labels in DataLoader(data, 50)]
    return sum(right) / len(data)


if __name__ == "__main__":
    train, test, epochs, size = sys.argv[1:]
    net = trained(train, int(epochs), int(size))
    seconds = time.perf_counter() - started
    print(accuracy(net, test, int(size)), seconds)
