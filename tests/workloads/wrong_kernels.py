from demitasse.kernels import registry


def plant(monkeypatch):
    """Put first a candidate that reads the right numbers, but drops the last of its tasks."""
    candidates = registry.candidates

    def with_a_wrong_one(step, traits):
        sound = candidates(step, traits)

        def build():
            return [launch._replace(tasks=launch.tasks - 1) for launch in sound[-1].build()]

        return [sound[0]._replace(name="planted", kind="direct", build=build), *sound] if step.op else sound

    monkeypatch.setattr(registry, "candidates", with_a_wrong_one)
