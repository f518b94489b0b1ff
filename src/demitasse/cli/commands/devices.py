"""`demitasse devices`: what can compute here, and why the rest cannot."""

from rich.console import Console
from rich.table import Table

from demitasse.cli.flags import Parser
from demitasse.devices import selection
from demitasse.devices.report import report
from demitasse.errors import Error


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading == headings[0])
    return table


def main(arguments: list[str]) -> int:
    Parser("devices", "List the devices, and why any back end is absent.", "demitasse devices").parse(
        arguments
    )
    numbered = selection.gpu_names()

    def numbers(name: str) -> str:
        return ",".join(str(number) for number, listed in enumerate(numbered) if listed == name)

    usable, absent = _table("-device", "-gpu", "Hardware", "Memory", "Driver"), _table("Absent", "Why")
    try:
        cpu = selection.named("cpu").properties()
    except Error as error:
        absent.add_row("cpu", str(error))
    else:
        threads = f"{cpu['Threads']} thread{'' if cpu['Threads'] == '1' else 's'}"
        usable.add_row("cpu", numbers("cpu"), f"{cpu['Name']}, {cpu['Instruction set']}, {threads}")
    for back_end in selection.BACK_ENDS:
        devices, absence = selection.survey(back_end)
        if absence:
            absent.add_row(back_end, absence)
        for name, entry in devices.items():
            if entry.problem:
                absent.add_row(name, f"{entry.description}: {entry.problem}")
            else:
                hardware = entry.description + ("" if entry.is_gpu else " (no GPU)")
                usable.add_row(name, numbers(name), hardware, f"{entry.memory / 2**30:.1f} GiB", entry.driver)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # one line for each row, for grep
    console.print(usable)
    if absent.rows:
        console.print()
        console.print(absent)
    print("\n" + report(selection.BACK_ENDS))
    return 0
