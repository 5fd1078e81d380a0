"""Faults that the user can mend."""

import difflib
from collections.abc import Iterable, Sequence


class LatentlinkError(ValueError):
    """The message names the file or key at fault. The command line prints it and exits with 2."""


class DivergedError(LatentlinkError):
    """Training failed. The model holds its best weights when this is raised."""


def listing(heading: str, lines: Sequence[str], most: int = 40) -> str:
    """A heading over indented lines, cut where the list gets too long to read."""
    shown = list(lines[:most])
    if len(lines) > most:
        shown.append(f"... and {len(lines) - most} more")
    return "\n  ".join([heading, *shown])


def suggestion(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def cause(error: BaseException) -> str:
    """A library's error without the pages of context that Keras and TensorFlow add."""
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())
    return f"{type(error).__name__}: {text[:400]}"


def missing_extra(purpose: str, extra: str) -> LatentlinkError:
    return LatentlinkError(
        f'{purpose} needs the `{extra}` extra. In a clone of latentlink: pip install ".[{extra}]"'
    )
