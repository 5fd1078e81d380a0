"""links: what crosses, and what storing it takes."""

from contextlib import suppress

from latentlink.errors import LatentlinkError
from latentlink.experiment import Experiment
from latentlink.link import SIDES
from latentlink.records.recordings import find_recordings, open_pair
from latentlink.records.space import in_units
from latentlink.report.tables import aligned


def links_text(experiment: Experiment) -> str:
    info, data = experiment.info, experiment.config.data
    rows = [
        ["link", "direction", "exchange", "frame shape", "frames/s", "raw kbit/s", "side input"]
    ]
    rows += [
        [
            link.name,
            f"{link.sender} -> {link.receiver}",
            str(link.exchange),
            " x ".join(map(str, link.frame_shape)) or "1",
            f"{link.frame_rate:g}",
            f"{link.raw_kbps:.0f}",
            ", ".join(link.side_inputs) or "-",
        ]
        for link in info.links
    ]
    lines = [
        aligned(rows),
        "",
        f"{len(info.links)} links in {info.exchanges} exchange{'s' * (info.exchanges > 1)}",
    ]
    for side in SIDES:
        kbps = sum(link.raw_kbps for link in info.links if link.sender == side)
        lines.append(
            f"{side}: sends {kbps:.0f} kbit/s "
            f"as float32, has {info.parameters[side]:,} parameters and "
            f"{info.multiply_adds_per_s[side] / 1e6:.1f} million multiply-adds a second"
        )
    per_second = experiment.example_bytes * data.sample_rate / info.example_samples
    lines.append(f"disk for latents: {in_units(3600 * per_second)} an hour of audio")
    with suppress(LatentlinkError):  # The corpus may not be there yet. encode names its faults.
        splits = find_recordings(data).splits
        lengths = (open_pair(one, data)[0].samples for one in splits["train"] + splits["valid"])
        seconds = sum(samples // data.segment_samples for samples in lengths) * data.duration
        lines[-1] += f", {in_units(seconds * per_second)} for this corpus"
    return "\n".join(lines)
