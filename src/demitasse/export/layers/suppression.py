"""Suppression among the boxes of one class."""

from demitasse.export.builder import BOOL, FLOAT, Value


def survivors(boxes: Value, scores: Value, passes: Value, threshold: float, most: int = -1) -> list[Value]:
    """From images x boxes x 4, and scores and 0 or 1 for each: the boxes' order, and a flag for each in it.

    The order is by falling score among those that pass, of which there are at most `most`.
    """
    graph, available = boxes.graph, scores.sizes(1)
    rivals = passes.cast(BOOL).op("Where", scores, -3e38)
    order = graph.ops("TopK", 2, rivals, available.op("Min", [most]) if most >= 0 else available)[1]
    boxes = boxes.op("GatherND", order.with_axes([2]), batch_dims=1)
    # Ranks stand in for the scores: they have no ties, and OpenCV takes no threshold below zero.
    ranks = (order.size(1).cast(FLOAT) - graph.count_to(order.size(1))) * passes.op(
        "GatherElements", order, axis=1
    )
    ranks = ranks.with_axes([1])
    chosen = boxes.op("NonMaxSuppression", ranks, order.sizes(1), [threshold], [0.5])
    marks = graph.full(ranks.sizes(), 0.0).op("ScatterND", chosen, graph.full(chosen.sizes(0, 1), 1.0))
    return [order, marks.reshape(-1).cast(BOOL)]
