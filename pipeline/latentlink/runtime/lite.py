"""LiteRT models as functions of arrays, and the two ends of a link built on them."""

from pathlib import Path
from typing import Any

import numpy as np

from latentlink.codec.frozen import Codec
from latentlink.entropy.packets import PacketWriter
from latentlink.errors import LatentlinkError, missing_extra


def interpreter(content: bytes, resizable: bool) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError:
        raise missing_extra("Running LiteRT models", "export") from None
    # The default XNNPACK delegate gives wrong values, or fails, once an input has been resized.
    kinds = OpResolverType
    kind = kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES if resizable else kinds.AUTO
    return Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=kind)


class LiteModel:
    """Takes and gives arrays in the file's order, at any size that the file allows."""

    def __init__(self, content: bytes, resizable: bool = True) -> None:
        self._interpreter = interpreter(content, resizable)
        self._interpreter.allocate_tensors()
        inputs = self._interpreter.get_input_details()
        self.shapes = [tuple(port["shape"]) for port in inputs]
        self._inputs = [port["index"] for port in inputs]
        self._outputs = [port["index"] for port in self._interpreter.get_output_details()]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        lite, shapes = self._interpreter, [array.shape for array in arrays]
        if shapes != self.shapes:
            for index, shape in zip(self._inputs, shapes, strict=True):
                lite.resize_tensor_input(index, shape)
            lite.allocate_tensors()
            self.shapes = shapes
        for index, array in zip(self._inputs, arrays, strict=True):
            lite.set_tensor(index, array)
        lite.invoke()
        return [lite.get_tensor(index) for index in self._outputs]


class End:
    """One end of the link whose files are in `folder`."""

    FILE: str

    def __init__(self, folder: Path) -> None:
        self.codec = Codec.load(folder)
        self._model = LiteModel((folder / self.FILE).read_bytes(), resizable=False)
        self.reset()

    def reset(self) -> None:
        self._state = np.zeros(self._model.shapes[-1], np.float32)
        self._writer = PacketWriter(self.codec.coder, self.codec.quantiser)


class LiteSender(End):
    FILE = "send.tflite"

    def __call__(self, frames: np.ndarray) -> bytes:
        """One packet's float32 [frame, feature]."""
        values, state = self._model(frames, self._state)
        if not np.isfinite(values).all():
            raise LatentlinkError(f"{self.codec.link.name} holds NaN or Inf")
        self._state = state
        return self._writer.write(values)[0]


class LiteReceiver(End):
    FILE = "receive.tflite"
    _FLAGS = np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)

    def __call__(self, packet: bytes | None, *side: np.ndarray) -> np.ndarray:
        """None is a lost packet. `side` is the receiver's own frames, if the codec reads any."""
        symbols = self.codec.coder.decode([packet]).astype(np.float32)
        frames, self._state = self._model(symbols, self._FLAGS[packet is None], *side, self._state)
        return frames
