"""One device as a process: its own ear from a file, packets on standard input and output."""

import argparse
import sys
from pathlib import Path

from latentlink.audio.files import AudioFile, write_wav
from latentlink.errors import LatentlinkError
from latentlink.link import SIDES
from latentlink.runtime.device import Device


def main() -> None:
    parser = argparse.ArgumentParser("python -m latentlink.runtime", description=__doc__)
    parser.add_argument("device", type=Path, help="such as runs/first/export/8kbps/left")
    parser.add_argument("source", type=Path, help="this ear alone, or a stereo file")
    parser.add_argument("out", type=Path, help="this ear's output")
    arguments = parser.parse_args()
    try:
        device, file = Device(arguments.device), AudioFile.open(arguments.source)
        if arguments.out.resolve() == file.path.resolve():
            raise LatentlinkError(f"{file.path} is the input. Choose another output.")
        ear = 0 if file.channels == 1 else file.ears(None)[SIDES.index(device.side)]
        blocks = file.blocks(device.sample_rate, (ear,))
        output = device.stream(blocks, sys.stdin.buffer, sys.stdout.buffer)
        write_wav(arguments.out, output, device.sample_rate, file.samples_at(device.sample_rate), 1)
    except (LatentlinkError, OSError) as error:
        parser.exit(2, f"error: {error}\n")


main()
