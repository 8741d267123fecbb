"""`bandstand clean`."""

import click

from bandstand.app.cli.tables import echo_table
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.workspace.cleaning import clean_up


@click.command()
@click.option("--dry-run", is_flag=True, help="Only show what would be freed.")
def clean(dry_run: bool) -> None:
    """Show the disk that Bandstand uses, and free what no conversation needs."""
    home = Home.find()
    uses = clean_up(home, dry_run=dry_run)
    click.echo(f"In {short_path(home.data)}:")
    rows = [("", "In use", "Can go" if dry_run else "Freed", "")]
    rows += [(f"  {use.title}", _size(use.size), _size(use.freed) if use.freed else "", use.remark) for use in uses]
    echo_table(rows, right=(1, 2))
    freed = _size(sum(use.freed for use in uses))
    click.echo(f"About {freed} can be freed. Nothing was changed." if dry_run else f"Freed {freed}.")


def _size(size: int) -> str:
    if size < 1e6:
        return f"{size / 1e3:.0f} KB"
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:.2f} GB"
