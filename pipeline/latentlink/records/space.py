"""Refuses work that the disk cannot hold, before it starts."""

import shutil
from pathlib import Path

from latentlink.errors import LatentlinkError

MARGIN_BYTES = 16 << 20


def in_units(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.1f} kB"


def require_space(folder: Path, needed: float, advice: str) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed + MARGIN_BYTES > free:
        raise LatentlinkError(
            f"Not enough disk space in {folder}: the latents need {in_units(needed)} "
            f"and {in_units(free)} is free. {advice}"
        )
