"""The fields of transform_param that resize, read into what the decoding workers need."""

from demitasse.data import images
from demitasse.data.resampling import Cover, Letterbox, RandomBox, RandomSides, Resizing, Stretch
from demitasse.errors import ModelError, concerning
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.layers.ranges import span, within

_FIELDS = "resize_param", "random_resize_param", "random_aspect_ratio_param"
_RANGES = "img_rand_resize", "rand_resize_ratio", "vertical_stretch", "horizontal_stretch"  # NVIDIA's
_MOST_ATTEMPTS = 1000


def _interpolations(options: Message, *allowed: str) -> tuple[str, ...]:
    """From a ResizeParameter, in which only interp_mode and the allowed fields have a meaning here."""
    for field, value in options.ListFields():
        if field.name not in ("interp_mode", *allowed) and value != field.default_value:
            raise ModelError(f"{field.name} has no meaning here: remove it")
    return tuple(map(options.Interp_mode.Name, options.interp_mode)) or ("LINEAR",)


def _check_size(size: images.Size, crop: int) -> None:
    images.check_size(*size)
    if crop > min(size):
        raise ModelError(f"it gives images of {images.shape_words(size)}, too small for crop_size {crop}")


def _to_size(options: Message, crop: int, trains: bool, rgb: bool) -> Resizing:
    mode = schema.enum_name(options, "resize_mode")
    padding = ("pad_mode", "pad_value") * (mode == "FIT_LARGE_SIZE_AND_PAD")
    interpolations = _interpolations(options, "resize_mode", "height", "width", *padding)
    is_random = trains and len(interpolations) > 1
    size = options.height, options.width
    if not all(size):
        raise ModelError("give a height and a width above 0")
    _check_size(size, crop)
    if mode == "WARP":
        return Stretch(size, interpolations=interpolations, is_random=is_random)
    if mode == "FIT_SMALL_SIZE":
        is_random = is_random or (trains and bool(crop))
        return Cover(size, (crop, crop) if crop else None, interpolations=interpolations, is_random=is_random)
    colour, padding_mode = tuple(options.pad_value) or (0,), schema.enum_name(options, "pad_mode")
    if not all(0 <= value <= 255 for value in colour):
        raise ModelError(f"each pad_value must be from 0 to 255, not {list(colour)}")
    colour = colour[::-1] if rgb else colour  # the device reverses the channels later
    return Letterbox(size, padding_mode, colour, interpolations=interpolations, is_random=is_random)


def _to_random_size(options: Message, crop: int, trains: bool) -> Resizing:
    within(options, "min_size", 1)
    least, most = map(int, span(options, "min_size", "max_size"))
    for side in least, most:
        _check_size((side, side), crop)
    interpolations = _interpolations(options.resize_param)
    return Cover(
        (least, least),
        (crop, crop) if crop else None,
        most - least,
        interpolations=interpolations,
        is_random=trains,
    )


def _to_random_box(options: Message, crop: int, trains: bool) -> Resizing:
    if not crop:
        raise ModelError("it needs a crop_size beside it, which is the size that the box is given")
    images.check_size(crop, crop)
    areas = span(options, "min_area_ratio", "max_area_ratio", 1)
    change = within(options, "aspect_ratio_change", 0, 1, above=True)
    attempts = int(within(options, "max_attempt", 1, _MOST_ATTEMPTS))
    interpolations = _interpolations(options.resize_param)
    if not trains:
        return Cover((crop, crop), (crop, crop), interpolations=interpolations)
    return RandomBox(crop, areas, change, attempts, interpolations=interpolations, is_random=True)


def _to_random_sides(options: Message, trains: bool) -> Resizing:
    """A range from 0 to 0 is none."""
    shorter, aspects, *stretches = (
        span(options, *ends) if any(getattr(options, end) for end in ends) else None
        for ends in ((f"{name}_lower", f"{name}_upper") for name in _RANGES)
    )
    for name, given, least in zip(_RANGES, (shorter, aspects, *stretches), (1, 1, 0, 0)):
        if given:
            within(options, f"{name}_lower", least, above=not least)
    if shorter:
        images.check_size(int(shorter[1]), int(shorter[1]))
    return RandomSides(
        (int(shorter[0]), int(shorter[1])) if shorter else None,
        aspects,
        tuple(stretch or (1, 1) for stretch in stretches),
        options.allow_upscale,
        options.crop_size,
        is_centred=not trains,
        interpolations=tuple(
            schema.enum_name(options, f"interpolation_algo_{way}").removeprefix("INTER_")
            for way in ("down", "up")
        ),
        is_random=trains or any(low < high for low, high in filter(None, (shorter, aspects, *stretches))),
    )


def read_resizing(options: Message, trains: bool) -> Resizing | None:
    """From a TransformationParameter."""
    given = [name for name in _FIELDS if options.HasField(name)]
    ends = [f"{name}_{end}" for name in _RANGES for end in ("lower", "upper")]
    given += list(filter(options.HasField, ends))[:1]
    if len(given) > 1:
        raise ModelError(f"give only one of {' and '.join(given)}")
    if not given:
        return None
    if given[0] in ends:
        return _to_random_sides(options, trains)
    with concerning(given[0]):
        if given[0] == "resize_param":
            return _to_size(options.resize_param, options.crop_size, trains, options.bgr2rgb)
        read = _to_random_size if given[0] == "random_resize_param" else _to_random_box
        return read(getattr(options, given[0]), options.crop_size, trains)
