"""The `latentlink` command. Each command imports what it needs, so that `--help` is instant."""

import errno
import logging
import sys

import typer

from latentlink.cli import files, stages
from latentlink.errors import LatentlinkError

app = typer.Typer(
    help="Compress the tensors that the two sides of a Keras hearing model exchange.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (*stages.COMMANDS, *files.COMMANDS):
    app.command()(command)


def main() -> None:
    logging.getLogger("latentlink").propagate = False  # LiteRT's converter sets up the root logger.
    try:
        app(prog_name="latentlink")
    except LatentlinkError as error:
        _fail(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _fail(
                f"{where}the disk is full, or at a limit ({error.strerror}). Finished work is "
                "kept. Free some space and run the same command again."
            )
        _fail(f"{where}{error.strerror or error}")


def _fail(message: str) -> None:
    typer.echo(f"error: {message}", err=True)
    sys.exit(2)
