"""`convert_mnist_siamese_data`: a database of pairs of images, from IDX files."""

import numpy as np

from demitasse.cli.flags import Parser
from demitasse.data import database, mnist
from demitasse.log import log


def main(arguments: list[str]) -> int:
    parser = Parser(
        "convert_mnist_siamese_data",
        "Make a database of random pairs from MNIST's files, as many as there are images.\n"
        "A pair is two channels. Its label is 1 if both show the same digit, and otherwise 0.",
        "convert_mnist_siamese_data train-images-idx3-ubyte train-labels-idx1-ubyte pairs_leveldb",
    )
    parser.add_argument("images", help="the IDX file of images")
    parser.add_argument("labels", help="the IDX file of labels")
    parser.add_argument("database", help="the folder to make")
    parser.flag(
        "backend", "the kind of database", choices=database.BACKENDS, type=str.lower, default="leveldb"
    )
    flags = parser.parse(arguments)

    images, labels = mnist.read_files(flags.images, flags.labels)
    log.info("A total of %d items.", len(images))
    log.info("Rows: %d Cols: %d", *images.shape[-2:])
    pairs = np.random.RandomState(0).randint(len(images), size=(len(images), 2), dtype=np.int64)
    alike = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    channels = images[pairs].reshape(len(pairs), -1, *images.shape[-2:])
    mnist.write_database(channels, alike.astype(int), flags.database, flags.backend)
    return 0
