import struct

import librosa
import numpy as np
import pytest

from latentlink import LatentlinkError
from latentlink.audio import files
from latentlink.audio.files import AudioFile
from latentlink.audio.windows import in_windows
from support import RATE, scene, write

SAMPLES = np.random.default_rng(0).integers(-128, 128, (500, 2)) / 128
PCM = (SAMPLES * 32768).astype("<i2").tobytes()
LIST = b"LIST" + struct.pack("<I", 12) + b"INFOISFT\0\0\0\0"


def riff(size, data=PCM, before=b"", after=b"", rate=RATE, frame_bytes=4):
    layout = struct.pack("<IHHIIHH", 16, 1, 2, rate, rate * 4 % 2**32, frame_bytes, 16)
    body = b"WAVEfmt " + layout + before + b"data" + struct.pack("<I", size) + data + after
    return b"RIFF" + struct.pack("<I", len(body)) + body


def read(path):
    return AudioFile.open(path).read(RATE, (0, 1)).T


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *(("WAV", s) for s in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE")),
        ("WAVEX", "PCM_24"),
        ("RF64", "FLOAT"),
        ("FLAC", "PCM_16"),
    ],
)
def test_every_encoding_gives_the_same_samples(tmp_path, kind, subtype):
    write(tmp_path / "a.wav", SAMPLES, subtype=subtype, format=kind)
    np.testing.assert_array_equal(read(tmp_path / "a.wav"), SAMPLES)


def test_two_formats_in_one_header_are_refused(tmp_path):
    second = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 2, 8000, 32000, 4, 16)
    (tmp_path / "a.wav").write_bytes(riff(2000, before=second))
    with pytest.raises(LatentlinkError, match=r"a\.wav: .*(two different formats|not readable)"):
        read(tmp_path / "a.wav")


def test_floats_above_one_are_not_clipped(tmp_path):
    files.write_wav(tmp_path / "a.wav", [np.float32(8 * SAMPLES.T)], RATE)
    np.testing.assert_array_equal(read(tmp_path / "a.wav"), 8 * SAMPLES)


@pytest.mark.parametrize(
    "content",
    [
        riff(2000, before=b"junk\3\0\0\0abc\0", after=LIST),
        riff(0xFFFFFFFF),
        riff(0xFFFFFFFF, after=LIST),
        riff(0x7FFFF000),
    ],
    ids=["chunks", "pipe", "pipe and tags", "sox pipe"],
)
def test_odd_headers_give_the_same_samples(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_array_equal(read(tmp_path / "a.wav"), SAMPLES)


BAD = {
    "cut short": riff(2000)[:-100],
    "size of 0 bytes": riff(0),
    "size of 1,000 bytes": riff(1000),
    "rate of 1 Hz": riff(2000, rate=1),
    "rate of 2,000,000,000": riff(2000, rate=2 * 10**9),
    "8-byte frames": riff(2000, frame_bytes=8),
    "not readable": b"hello",
}


@pytest.mark.parametrize("message", BAD)
def test_bad_files_are_refused_by_name(tmp_path, message):
    (tmp_path / "a.wav").write_bytes(BAD[message])
    with pytest.raises(LatentlinkError, match=rf"a\.wav.*{message}"):
        read(tmp_path / "a.wav")


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000])
def test_resampling_in_blocks_is_librosas(tmp_path, monkeypatch, rate):
    monkeypatch.setattr(files, "BLOCK_FRAMES", 3000)
    write(tmp_path / "a.wav", scene(0, 10_001)[0], rate)
    expected = librosa.load(tmp_path / "a.wav", sr=RATE, mono=False)[0]
    np.testing.assert_allclose(read(tmp_path / "a.wav").T, expected, atol=1e-6)


@pytest.mark.parametrize("length", [1, 99, 640, 641, 1300, 5000])
def test_windows_leave_no_gap_and_drop_cold_starts(length):
    audio, seen = np.arange(1.0, length + 1)[None], []

    def process(window):
        seen.append(window.shape[1])
        return (window + np.pad(window, [(0, 0), (1, 0)])[:, :-1])[:, :-5]

    got = np.hstack(list(in_windows(np.array_split(audio, 7, 1), process, 640, 640)))
    assert set(seen) == {640}
    assert got.shape[1] >= length - 5
    np.testing.assert_array_equal(got, (2 * audio - 1)[:, : got.shape[1]])
