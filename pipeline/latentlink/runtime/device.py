"""One ear's half of the model, with packets as its only contact to the other."""

import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from latentlink.audio.windows import in_windows
from latentlink.codec.frozen import whole_packets
from latentlink.entropy.packets import MAX_PACKET_BYTES
from latentlink.errors import LatentlinkError
from latentlink.link import AUDIO, OUTPUT, Link, Side, folder_name, own, received
from latentlink.manifest import MANIFEST, Document, FileName, Outputs, Record
from latentlink.runtime.lite import LiteModel, LiteReceiver, LiteSender

DEVICE = "device.json"
LENGTH_BYTES, LOST = 4, 0xFFFFFFFF


class PhaseFile(Record):
    exchange: int
    """It runs once this many exchanges are done."""
    file: FileName
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class DeviceFile(Document):
    FORMAT = "device"
    side: Side
    sample_rate: int
    window_samples: int
    shortest_samples: int
    links: tuple[Link, ...]
    phases: tuple[PhaseFile, ...]


class Device:
    """The model's phases run on a block of audio at a time, and the codecs packet by packet."""

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        self._file = file = DeviceFile.read(folder / DEVICE)
        if faults := Outputs.read(folder / MANIFEST).faults(folder):
            raise LatentlinkError(faults[0])
        self.side, self.sample_rate = file.side, file.sample_rate
        self._phases = [
            (phase, LiteModel((folder / phase.file).read_bytes())) for phase in file.phases
        ]
        homes = {link.name: folder / "links" / folder_name(link.name) for link in file.links}
        self.senders = {
            at.name: LiteSender(homes[at.name]) for at in file.links if at.sender == file.side
        }
        self.receivers = {
            name: LiteReceiver(homes[name]) for name in homes if name not in self.senders
        }

    def run(self, ear: np.ndarray, incoming: BinaryIO, outgoing: BinaryIO) -> np.ndarray:
        """This ear's output for [sample] audio. The other device must run at the same time."""
        return np.concatenate(list(self.stream([ear[None]], incoming, outgoing)), axis=1)[0]

    def stream(
        self, blocks: Iterable[np.ndarray], incoming: BinaryIO, outgoing: BinaryIO
    ) -> Iterator[np.ndarray]:
        """The same for [1, sample] blocks."""

        def process(audio: np.ndarray) -> np.ndarray:
            held = {AUDIO: np.ascontiguousarray(audio, np.float32)}
            for exchange in range(max(link.exchange for link in self._file.links) + 1):
                links = [link for link in self._file.links if link.exchange == exchange]
                self._exchange(links, held, incoming, outgoing)
                for phase, model in self._phases:
                    if phase.exchange == exchange:
                        outputs = model(*(held[name] for name in phase.inputs))
                        held |= zip(phase.outputs, outputs, strict=True)
            return held[OUTPUT]

        return in_windows(blocks, process, self._file.window_samples, self._file.shortest_samples)

    def _exchange(
        self, links: list[Link], held: dict[str, np.ndarray], incoming: BinaryIO, outgoing: BinaryIO
    ) -> None:
        """Packets go in the order of time, so neither pipe fills while its reader is writing."""
        frames = {}
        for link in links:
            if link.name in self.senders:
                frames[link.name] = held[own(link.name)].shape[1]
                outgoing.write(frames[link.name].to_bytes(LENGTH_BYTES, "little"))
        outgoing.flush()
        frames |= {link.name: _number(incoming) for link in links if link.name in self.receivers}
        steps = [
            self._send(link, held, outgoing)
            if link.name in self.senders
            else self._receive(link, frames[link.name], held, incoming)
            for link in links
        ]
        for _ in heapq.merge(*steps):
            pass

    def _send(
        self, link: Link, held: dict[str, np.ndarray], pipe: BinaryIO
    ) -> Iterator[tuple[float, int]]:
        """Yields the time of each packet before it is sent."""
        sender = self.senders[link.name]
        sender.reset()
        size = sender.codec.frames_per_packet
        frames = whole_packets(held[own(link.name)][0], size)
        for start in range(0, len(frames), size):
            yield start / link.frame_rate, 0
            packet = sender(frames[start : start + size])
            pipe.write(len(packet).to_bytes(LENGTH_BYTES, "little") + packet)
            pipe.flush()

    def _receive(
        self, link: Link, count: int, held: dict[str, np.ndarray], pipe: BinaryIO
    ) -> Iterator[tuple[float, int]]:
        receiver = self.receivers[link.name]
        receiver.reset()
        size = receiver.codec.frames_per_packet
        mine = [held[own(name)][0] for name in receiver.codec.side_inputs]
        if any(len(frames) != count for frames in mine):
            raise LatentlinkError("The other device's audio has another length")
        side = [whole_packets(np.hstack(mine), size)] if mine else []
        restored = []
        for start in range(0, count, size):
            yield start / link.frame_rate, 1
            length = _number(pipe)
            packet = None if length == LOST else _exactly(pipe, length)
            restored.append(receiver(packet, *(frames[start : start + size] for frames in side)))
        held[received(link.name)] = np.concatenate(restored)[None, :count]


def _number(pipe: BinaryIO) -> int:
    return int.from_bytes(_exactly(pipe, LENGTH_BYTES), "little")


def _exactly(pipe: BinaryIO, size: int) -> bytes:
    content = pipe.read(min(size, MAX_PACKET_BYTES))
    if len(content) != size:
        raise LatentlinkError("The other device stopped, or sent something that is not a packet")
    return content
