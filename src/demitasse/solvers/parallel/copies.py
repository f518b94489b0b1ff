"""Keeping the ranks' copies of a solver alike."""

import numpy as np

from demitasse.errors import FileError
from demitasse.net.net import Net
from demitasse.net.weights import StandIns
from demitasse.solvers.parallel.communicator import Communicator
from demitasse.solvers.signals import Request


def require_same_iteration(communicator: Communicator, iteration: int) -> None:
    if len(found := set(communicator.gather(iteration))) > 1:
        raise FileError(f"the ranks are at the iterations {sorted(found)}: all must read the same snapshot")


def broadcast_weights(communicator: Communicator, net: Net, done: Net | None = None) -> None:
    """Give all ranks the parameters of rank 0, apart from those that are shared with the net `done`."""
    sent = {parameter.blob.values for parameter in done.parameters} if done else set()
    for parameter in net.parameters:
        if parameter.blob.values not in sent:
            communicator.broadcast(parameter.blob.values.view())


def average_statistics(communicator: Communicator, net: Net, stand_ins: StandIns) -> None:
    """BatchNorm's running sums are linear in the batches' statistics, so their mean is that of all ranks."""
    blobs = [p.blob for p in net.parameters if p.index in p.node.layer.statistics]
    blobs += [stand_ins[blob.values] for blob in blobs if blob.values in stand_ins]
    if blobs and communicator.size > 1:
        # In float64, statistics that are frozen come back exactly as they were.
        sums = np.concatenate([blob.values.read() for blob in blobs], dtype=np.float64)
        communicator.sum(sums)
        for blob, part in zip(blobs, np.split(sums, np.cumsum([blob.count for blob in blobs]))):
            blob.values.write(part / communicator.size)


def agree(communicator: Communicator, request: Request) -> Request:
    """All that any rank was asked. Signals reach the ranks at different moments, or only some of them."""
    if communicator.size == 1:
        return request
    votes = np.array([Request.SNAPSHOT in request, Request.STOP in request], np.float32)
    communicator.sum(votes)
    return (Request.SNAPSHOT if votes[0] else Request.NONE) | (Request.STOP if votes[1] else Request.NONE)
