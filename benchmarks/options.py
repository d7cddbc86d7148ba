"""What the benchmarks' command lines share."""

from __future__ import annotations

from pathlib import Path

import click

ROOT = Path(__file__).parent.parent
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def made_folder(context: click.Context, parameter: click.Parameter, folder: Path) -> Path:
    """A folder that cannot be made is refused now, and not after minutes of measuring."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise click.BadParameter(f"cannot make {folder}: {fault.strerror}") from None
    return folder


output_option = click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default=Path(__file__).parent / "results",
    callback=made_folder,
    help="Where to write the results.  [default: benchmarks/results]",
)
