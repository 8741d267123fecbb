"""Plain tables for the terminal."""

from collections.abc import Sequence

import click

from bandstand.runtime.base.text import printable


def echo_table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    """`right` holds the numbers of the columns that align right."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row))
        click.echo("  ".join(aligned).rstrip())


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)
