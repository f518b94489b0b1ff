from dataclasses import replace

from demitasse.kernels import registry
from demitasse.ops.product import MatrixProduct


def plant(monkeypatch):
    """Put first a candidate that reads the right numbers, but drops the last of its tasks."""
    candidates = registry.candidates

    def with_a_wrong_one(step, traits):
        sound = candidates(step, traits)

        def build():
            return [launch._replace(tasks=launch.tasks - 1) for launch in sound[-1].build()]

        return [sound[0]._replace(name="planted", kind="direct", build=build), *sound] if step.op else sound

    monkeypatch.setattr(registry, "candidates", with_a_wrong_one)


def plant_short_sums(monkeypatch):
    """Let every matrix product leave out its last term."""
    candidates = registry.candidates

    def shortened(step, traits):
        if isinstance(step.op, MatrixProduct):
            left, right = step.inputs
            depth = right.shape[0] - 1
            step = replace(step, inputs=(left.slice(1, 0, depth), right.slice(0, 0, depth)))
        return candidates(step, traits)

    monkeypatch.setattr(registry, "candidates", shortened)
