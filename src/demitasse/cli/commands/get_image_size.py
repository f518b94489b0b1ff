"""`get_image_size`: the list of pictures' sizes that SSD's name_size_file names."""

from contextlib import closing

from demitasse.cli.flags import Parser
from demitasse.cli.model_flags import check_output
from demitasse.data import box_sets
from demitasse.data.image_list import Entry
from demitasse.data.workers import shared_pool
from demitasse.errors import FileError
from demitasse.formats import files


def _read_ids(path: str) -> dict[str, str]:
    ids = {}
    for number, line in files.read_lines(path):
        if len(words := line.rsplit(None, 1)) < 2:
            raise FileError(f"{path}:{number}: a line must be a picture's name and its id")
        ids[words[0]] = words[1]
    return ids


def main(arguments: list[str]) -> int:
    parser = Parser(
        "get_image_size",
        "Write each listed picture's name, height and width. convert_annoset writes such a file too.",
        "demitasse get_image_size VOCdevkit/ test.txt test_name_size.txt",
    )
    parser.add_argument("root_folder", help="it goes in front of each path")
    parser.add_argument("list_file", help="as for convert_annoset")
    parser.add_argument("output", help="the file to write")
    parser.flag("name_id_file", "lines of a name, and the id to write in its place", metavar="FILE")
    flags = parser.parse(arguments)
    check_output(flags.output, flags.list_file, flags.name_id_file)
    entries = [line.picture for line in box_sets.listed(flags.root_folder, flags.list_file)]
    names = list(map(box_sets.name_of, entries))
    if flags.name_id_file:
        ids = _read_ids(flags.name_id_file)
        if missing := [name for name in names if name not in ids]:
            raise FileError(f"{flags.name_id_file}: it has no id for {missing[0]!r}")
        names = [ids[name] for name in names]
    with closing(shared_pool().stream(box_sets.size_of, entries, Entry.describe)) as sizes:
        box_sets.write_sizes(flags.output, list(zip(names, sizes)))
    return 0
