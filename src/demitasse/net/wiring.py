"""From a net's definition to the list of layers that run: state rules and automatic splits."""

from collections import Counter

from demitasse.errors import ModelError, suggestion
from demitasse.formats import schema
from demitasse.formats.schema import Message


def _meets(state: Message, rule: Message) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )


def is_included(state: Message, spec: Message) -> bool:
    if spec.include and spec.exclude:
        raise ModelError(f"layer {spec.name!r} has both include and exclude rules: give one kind")
    if spec.include:
        return any(_meets(state, rule) for rule in spec.include)
    return not any(_meets(state, rule) for rule in spec.exclude)


def _why_absent(name: str, definition: Message) -> str:
    for spec in definition.layer:
        if name in spec.top and not is_included(definition.state, spec):
            phase = schema.enum_name(definition.state, "phase")
            return f" Layer {spec.name!r} has, but its rules leave it out of this {phase} net."
    return ""


def _with_splits(specs: list[Message], definition: Message) -> list[Message]:
    """Give each reader of a blob its own, so that gradients add up. A loss weight counts as a reader."""
    writers: dict[str, tuple[int, int]] = {}
    sources = []
    readers: Counter[tuple[int, int]] = Counter()
    for number, spec in enumerate(specs):
        for name in spec.bottom:
            if name not in writers:
                raise ModelError(
                    f"layer {spec.name!r}: no layer before it has a top named {name!r}."
                    + (_why_absent(name, definition) or suggestion(name, writers))
                )
        sources.append([writers[name] for name in spec.bottom])
        readers.update(sources[-1])
        writers.update((name, (number, index)) for index, name in enumerate(spec.top))
        readers.update((number, index) for index, weight in enumerate(spec.loss_weight) if weight)
    result = []
    unclaimed: dict[tuple[int, int], list[str]] = {}
    for number, spec in enumerate(specs):
        for index, source in enumerate(sources[number]):
            if source in unclaimed:
                spec.bottom[index] = unclaimed[source].pop()
        result.append(spec)
        for index, name in enumerate(spec.top):
            if (count := readers[number, index]) < 2:
                continue
            stem = f"{name}_{spec.name}_{index}_split"
            tops = [f"{stem}_{reader}" for reader in range(count)]
            split = schema.LayerParameter(name=stem, type="Split", bottom=[name], top=tops)
            if index < len(spec.loss_weight) and spec.loss_weight[index]:
                split.loss_weight.extend([spec.loss_weight[index]] + [0] * (count - 1))
                spec.loss_weight[index] = 0
                tops = tops[1:]
            unclaimed[number, index] = tops[::-1]
            result.append(split)
    return result


def layer_specs(definition: Message) -> list[Message]:
    """Copies of the LayerParameters that `definition.state` selects, with splits and phases filled in."""
    specs = []
    for original in definition.layer:
        if is_included(definition.state, original):
            specs.append(schema.LayerParameter())
            specs[-1].CopyFrom(original)
    specs = _with_splits(specs, definition)
    for spec in specs:
        if not spec.HasField("phase"):
            spec.phase = definition.state.phase
    return specs
