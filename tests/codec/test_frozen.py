import shutil
import zlib

import numpy as np
import pytest

from latentlink import Codec, LatentlinkError, LatentStore
from latentlink.codec import streams
from latentlink.codec.channel import Channel
from latentlink.entropy.stream import Stream
from latentlink.records.audio import AudioStore
from support import ROOT, command, random_codec

GOLDEN = ROOT / "tests/fixtures/format-1"
LATENT, OWN = (
    np.float32(np.random.default_rng(width).normal(size=(200, width))) for width in (4, 5)
)
SIDE = {"own": OWN}


def test_a_stored_codec_and_stream_still_give_their_values():
    codec, stream = Codec.load(GOLDEN / "codec"), Stream.read(GOLDEN / "stream.llk")
    with np.load(GOLDEN / "values.npz") as values:
        assert (stream.fingerprint, stream.packets) == (
            codec.fingerprint,
            codec.compress(values["latent"]),
        )
        restored = codec.decompress(stream.packets, {"own": values["own"]})
        np.testing.assert_allclose(restored, values["restored"], atol=1e-6)


def test_pieces_give_what_a_whole_clip_gives():
    codec = random_codec(mean_bytes=4, steering_packets=10)
    packets = codec.compress(LATENT)
    sender, receiver = codec.sender(), codec.receiver()
    pieces = [sender.compress(LATENT[at : at + 3])[0] for at in range(0, 200, 3)]
    assert pieces == packets
    frames = [
        receiver.decompress([packet], {"own": OWN[3 * at : 3 * at + 3]})
        for at, packet in enumerate(pieces)
    ]
    np.testing.assert_allclose(np.concatenate(frames), codec.decompress(packets, SIDE), atol=1e-6)
    with pytest.raises(LatentlinkError, match="whole packets"):
        sender.compress(LATENT[:3])


def test_nothing_looks_past_its_packet():
    codec, later = random_codec(), np.arange(200)[:, None] >= 90
    packets, changed = codec.compress(LATENT), codec.compress(LATENT + 5 * later)
    assert packets[:30] == changed[:30] and packets[30] != changed[30]
    restored = codec.decompress(changed, {"own": OWN - 5 * later})
    np.testing.assert_array_equal(restored[:90], codec.decompress(packets, SIDE)[:90])


def test_a_lost_packet_is_forgotten_within_100_ms():
    codec = random_codec()
    packets = codec.compress(LATENT)
    differs = (
        codec.decompress([*packets[:10], None, *packets[11:]], SIDE)
        != codec.decompress(packets, SIDE)
    ).any(1)
    assert np.flatnonzero(differs)[0] == 30
    assert np.flatnonzero(differs)[-1] < 30 + 50


@pytest.mark.parametrize("scale", [1e2, 1e5])
def test_outliers_keep_their_size(scale):
    codec = random_codec(side=False, scale=0)
    restored = codec.decompress(codec.compress(scale * LATENT))[:200]
    # Untrained, the receiver does not undo the sender's gain, which stops falling at a half.
    np.testing.assert_allclose(restored / scale, LATENT / 2, atol=0.02)


def test_silence_and_extremes_survive_and_nan_is_refused():
    codec = random_codec()
    assert random_codec(scale=0).compress(np.zeros((6, 4))) == [b"", b""]
    assert codec.decompress(codec.compress(LATENT[:0]), {"own": OWN[:0]}).shape == (0, 4)
    assert np.isfinite(
        codec.decompress(codec.compress(np.full((200, 4), 3e38)), {"own": 3e37 * OWN})
    ).all()
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(LatentlinkError, match="NaN or Inf"):
            codec.compress(np.where(LATENT > 2, bad, LATENT))


def test_wrong_arguments_are_named():
    codec = random_codec()
    packets = codec.compress(LATENT)
    with pytest.raises(LatentlinkError, match=r"\[frames, 4\]"):
        codec.compress(OWN)
    with pytest.raises(LatentlinkError, match=r"side=.'own'"):
        codec.decompress(packets)
    with pytest.raises(LatentlinkError, match="None for each lost packet"):
        codec.decompress(packets[1:], SIDE)


def test_stream_files_through_the_command_line(tmp_path):
    codec = random_codec()
    codec.save(tmp_path / "codec")
    np.save(tmp_path / "z.npy", LATENT)
    np.save(tmp_path / "own.npy", OWN)
    command("compress", "codec", "z.npy", "z.llk", cwd=tmp_path)
    command("decompress", "codec", "z.llk", "out.npy", "--side", "own=own.npy", cwd=tmp_path)
    expected = codec.decompress(codec.compress(LATENT), SIDE)[:200]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    assert "200 frames in 67 packets" in command("inspect", tmp_path / "z.llk")
    assert "--side own=" in command("decompress", "codec", "z.llk", "o.npy", cwd=tmp_path, status=2)


def test_each_fault_of_a_stream_has_its_own_message(tmp_path):
    path, whole = tmp_path / "s.llk", (GOLDEN / "stream.llk").read_bytes()
    newer = whole[:4] + b"\x02" + whole[5:-4]
    cases = {
        "another codec": whole,
        "newer release": newer + zlib.crc32(newer).to_bytes(4, "little"),
        "damaged or cut short": whole[:-9],
        "not a latentlink stream": b"RIFF" + whole[4:],
    }
    for message, content in cases.items():
        path.write_bytes(content)
        with pytest.raises(LatentlinkError, match=message):
            streams.decompress(random_codec(5), path, tmp_path / "out.npy", [])
    assert not (tmp_path / "out.npy").exists()


def test_changed_arrays_are_refused(tmp_path):
    arrays = shutil.copytree(GOLDEN / "codec", tmp_path / "codec") / "arrays.bin"
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\x01")
    with pytest.raises(LatentlinkError, match="damaged"):
        Codec.load(arrays.parent)


@pytest.mark.parametrize("burst", [1, 4])
def test_a_channel_has_its_loss_and_burst_length(burst):
    lost = Channel(0.1, burst).lost(200_000, np.random.default_rng(0))
    assert lost.mean() == pytest.approx(0.1, rel=0.05)
    runs = np.count_nonzero(np.diff(lost.astype(int)) == 1)
    assert lost.sum() / runs == pytest.approx(burst if burst > 1 else 1 / 0.9, rel=0.05)


def test_a_delay_is_rounded_up_to_whole_frames():
    late = Channel(delay_ms=3).late(LATENT[None], random_codec().link)[0]
    np.testing.assert_array_equal(late, np.vstack([np.zeros((2, 4)), LATENT[:-2]]))


def test_stored_shards_still_give_their_values():
    with np.load(GOLDEN / "values.npz") as values:
        np.testing.assert_array_equal(LatentStore(GOLDEN / "latents")[2], values["latent"][40:])
        np.testing.assert_array_equal(
            AudioStore(GOLDEN / "audio")[1].clean.T, values["latent"][4:8, 2:]
        )
