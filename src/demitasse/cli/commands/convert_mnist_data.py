"""`convert_mnist_data`: a database from IDX files."""

from demitasse.cli.flags import Parser
from demitasse.data import database, mnist
from demitasse.log import log


def main(arguments: list[str]) -> int:
    parser = Parser(
        "convert_mnist_data",
        "Make a database from MNIST's files, or from others in the IDX format. They may be gzipped.",
        "convert_mnist_data train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz mnist_train_lmdb",
    )
    parser.add_argument("images", help="the IDX file of images")
    parser.add_argument("labels", help="the IDX file of labels")
    parser.add_argument("database", help="the folder to make")
    parser.flag("backend", "the kind of database", choices=database.BACKENDS, type=str.lower, default="lmdb")
    flags = parser.parse(arguments)

    images, labels = mnist.read_files(flags.images, flags.labels)
    log.info("A total of %d items.", len(images))
    log.info("Rows: %d Cols: %d", *images.shape[-2:])
    mnist.write_database(images, labels, flags.database, flags.backend)
    log.info("Processed %d files.", len(images))
    return 0
