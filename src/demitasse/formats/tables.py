"""The cells of lists that spreadsheets and scripts have written."""

import re

_QUOTED = re.compile(r""""((?:[^"]|"")*)"|'((?:[^'\\]|\\.)*)'""")


def unquoted(cell: str) -> str:
    """A cell without the quotes around the whole of it."""
    match = _QUOTED.fullmatch(cell)
    if not match:
        return cell
    return match[1].replace('""', '"') if match[1] is not None else match[2].replace("\\'", "'")
