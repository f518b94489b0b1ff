"""The primitives. A driver has options, reads a descriptor, and writes the problem in ops."""

from demitasse.workloads.benchdnn.drivers import (
    convolution,
    elementwise,
    inner_product,
    matmul,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
)

DRIVERS = {
    "conv": convolution.CONVOLUTION,
    "deconv": convolution.DECONVOLUTION,
    "ip": inner_product.INNER_PRODUCT,
    "matmul": matmul.MATRIX_PRODUCT,
    "rnn": recurrent.RECURRENT,
    "pool": pooling.POOLING,
    "lrn": pooling.LOCAL_RESPONSE,
    "bnorm": normalization.BATCH_NORMALIZATION,
    "gnorm": normalization.GROUP_NORMALIZATION,
    "lnorm": normalization.LAYER_NORMALIZATION,
    "softmax": reduction.SOFTMAX,
    "reduction": reduction.REDUCTION,
    "eltwise": elementwise.ELTWISE,
    "binary": elementwise.BINARY,
    "prelu": elementwise.PRELU,
    "sum": elementwise.SUM,
    "reorder": movement.REORDER,
    "concat": movement.CONCAT,
    "shuffle": movement.SHUFFLE,
    "resampling": movement.RESAMPLING,
}
