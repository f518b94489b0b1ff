from pathlib import Path

import pytest

from demitasse.errors import FileError
from demitasse.formats.labels import read_labels

BIRDS = ["wren", "grey heron", "swift"]
LABEL_MAP = 'item { name: "a" label: 1 display_name: "wren" }\nitem { name: "swift" label: 2 }'


def read(text, classes=3, background=None):
    Path("names.txt").write_bytes(text.encode())
    return read_labels("names.txt", classes, background)


@pytest.mark.parametrize(
    "text",
    [
        "wren\ngrey heron\nswift",
        "\ufeffwren \r\n\r\ngrey heron\r\nswift\r\n\r\n",
        '"wren"\n"grey heron"\n"swift"',
        "n01440764 wren\nn01443537 grey heron\nn01484850 swift",
        "0 wren\n1 grey heron\n2 swift",
        "2 swift\n0 wren\n1 grey heron",
        "1 wren\n2 grey heron\n3 swift",
        "1. wren\n2. grey heron\n3. swift",
        "wren 0\ngrey heron 1\nswift 2",
        "swift,3\nwren,1\ngrey heron,2",
        'id;name\n"0";"wren"\n"1";"grey heron"\n"2";"swift"',
        "sep=,\nBirds,\nid,name\n0,wren\n,\n1,grey heron\n2,swift",
        '```json\n["wren", "grey heron", "swift"]\n```',
        "0: 'wren',\n1: 'grey heron',\n2: 'swift'",
        '["wren", "grey heron", "swift"]',
        "CLASSES = ('wren',\n 'grey heron', 'swift')",
        "{0: 'wren',\n 1: \"grey heron\",\n 2: 'swift'}",
        '{"1": "wren", "2": "grey heron", "3": "swift"}',
        '{"swift": 2, "wren": 0, "grey heron": 1}',
        '{"0": ["n01440764", "wren"], "1": ["n01443537", "grey heron"], "2": ["n01484850", "swift"]}',
    ],
)
def test_forms(text, warned):
    assert read(text) == dict(enumerate(BIRDS))
    assert not warned


@pytest.mark.parametrize(
    "names",
    [
        ["grade 1", "grade 2", "grade 3"],
        ["level 2", "level 0", "level 1"],
        ["1 star", "2 stars", "3 stars"],
        ["1 cent", "2 euros", "5 pounds"],
        ["Boeing 737", "Airbus 320", "Formula 1"],
        ["none", "stage 1", "stage 2"],
        ["2", "0", "1"],
        [",", ";", "a"],
        ["none", "4:3", "16:9"],
        ["[noise]", "(none)", "{x}"],
        ["tench, Tinca tinca", "4:3", "o'clock"],
    ],
)
def test_names_stay_whole(names):
    assert read("\n".join(names)) == dict(enumerate(names))


@pytest.mark.parametrize(
    "text", ["wren\nswift", "1 wren\n2 swift", "id,name\n1,wren\n2,swift", '["wren", "swift"]', LABEL_MAP]
)
def test_a_detectors_background_needs_no_name(text, warned):
    assert read(text, background=0) == {1: "wren", 2: "swift"}
    assert not warned


def test_classes_that_surely_have_no_name(warned):
    assert read("wren\n\nswift") == {0: "wren", 2: "swift"}
    assert read("0 wren\n1 swift", 10) == {0: "wren", 1: "swift"}
    assert "2 of the net's 10" in warned[-1]


@pytest.mark.parametrize(
    ("text", "background", "words"),
    [
        ("wren\nswift", None, "2 names, but the net has 3"),
        ("name\nwren\nheron\nswift", None, "4 names, but the net has 3"),
        ("1 wren\n2 swift", None, "may count from 0 or 1"),
        ("Apollo 2\nGemini 1\nMercury 3", None, "or part of a name"),
        ("0,wren\n1,heron\n1,swift", None, "class 1 is both"),
        ("0,wren\n1,heron\n7,swift", None, "from 0 to 7"),
        ("id,name\n0,wren\n1,heron", None, "may be a heading"),
        ("id,name,seen\n0,wren,y\n1,heron,n\n2,swift,n", None, "has the columns"),
        ('{"wren": "a"}', None, "not the number of a class"),
        ('[{"name": "wren"}]', None, "is not a name"),
        ("{0: 'wren'", None, "neither JSON nor"),
        ("0 wren\n1 swift", 0, "the net's background"),
        ("background\nwren", 0, "2 names"),
        ("wren\n\nswift", 0, "blank line"),
    ],
)
def test_what_does_not_fit_the_net_is_refused(text, background, words):
    with pytest.raises(FileError, match=f"names.txt: .*{words}"):
        read(text, background=background)
