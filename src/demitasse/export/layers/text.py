"""Layers around the nets that read text."""

import numpy as np

from demitasse.errors import ModelError
from demitasse.export.builder import FLOAT, Value
from demitasse.export.site import Site, converts


@converts("CTCGreedyDecoder")
def ctc_greedy_decoder(site: Site, scores: Value, labels: Value | None = None) -> Value:
    if labels:
        raise ModelError("with labels it measures accuracy. Give it the scores alone")
    best = scores.reshape(0, 0, -1).op("ArgMax", axis=2, keepdims=0).cast(FLOAT).op("Transpose", perm=[1, 0])
    counts = (best - float(site.layer.blank)).op("Abs").op("Sign")
    if site.spec.ctc_decoder_param.ctc_merge_repeated:
        counts *= (best - best.op("Pad", [0, 1, 0, 0], -1.0).slice(1, 0, -1)).op("Abs").op("Sign")
    # Sorting brings the steps that count to the front, in their order.
    ranks = counts * (best.size(1).cast(FLOAT) - site.graph.count_to(best.size(1)))
    places = site.graph.ops("TopK", 2, ranks, best.sizes(1))[1]
    return ((best + 1.0) * counts - 1.0).op("GatherElements", places, axis=1).with_axes([2, 3])


@converts("ContinuationIndicator")
def continuation_indicator(site: Site) -> Value:
    return site.graph.constant(np.indices(site.layer.shape)[0].clip(0, 1).astype(float))
