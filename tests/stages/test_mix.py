import csv

import h5py
import numpy as np
import pytest
import soundfile

from latentlink.audio.heads import Head
from support import RATE, command, write

OPTIONS = ("--speech", "speech", "--noise", "noise", "--hrtf", "head.sofa", "--out", "out")


@pytest.fixture
def folder(tmp_path):
    """Each speaker is a tone. The head's right ear is half as loud and 4 samples late."""
    for speaker in range(6):
        tone = 0.3 * np.sin(2 * np.pi * 500 * (speaker + 1) * np.arange(44_100) / 44_100)
        write(tmp_path / f"speech/all/p{speaker}/chapter/a.flac", tone, 44_100, "PCM_16")
    write(tmp_path / "noise/hiss.wav", np.random.default_rng(0).normal(0, 0.1, 3000))
    with h5py.File(tmp_path / "head.sofa", "w") as sofa:
        sofa["SourcePosition"] = [[1.0, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1]]
        sofa["SourcePosition"].attrs["Type"] = "cartesian"
        sofa["Data.IR"] = np.tile([[1.0, 0, 0, 0], [0.5, 0, 0, 0]], (4, 1, 1))
        sofa["Data.SamplingRate"], sofa["Data.Delay"] = [RATE], [[0, 4]]
    return tmp_path


def test_scenes_have_their_talker_and_snr_and_no_speaker_is_in_two_splits(folder):
    command(
        "mix", *OPTIONS, "--train", 12, "--valid", 3, "--test", 3, "--duration", 0.5, cwd=folder
    )
    rows, splits = list(csv.DictReader((folder / "out/scenes.csv").read_text().splitlines())), {}
    for row in rows:
        mixed, target = (
            soundfile.read(folder / "out" / row["split"] / f"{row['scene']}_{role}.wav")[0]
            for role in ("mixed", "target")
        )
        assert (
            f"p{round(2 * np.abs(np.fft.rfft(target[:, 0])).argmax() / 500) - 1}" == row["talker"]
        )
        assert 10 * np.log10((target**2).sum() / ((mixed - target) ** 2).sum()) == pytest.approx(
            float(row["snr_db"]), abs=0.01
        )
        np.testing.assert_allclose(target[4:, 1], 0.5 * target[:-4, 0], atol=1e-5)
        for speaker in filter(None, (row["talker"], row["rival"])):
            assert splits.setdefault(speaker, row["split"]) == row["split"]
    assert len(rows) == 18
    assert "already exists" in command("mix", *OPTIONS, cwd=folder, status=2)


def test_a_file_that_is_not_sofa_is_named(folder):
    (folder / "head.sofa").write_text("no")
    assert "head.sofa is not a SOFA file" in command("mix", *OPTIONS, cwd=folder, status=2)


def test_the_sphere_has_woodworths_time_difference():
    left, right = Head.sphere(96_000).response(90)
    late_s = (np.abs(right).argmax() - np.abs(left).argmax()) / 96_000
    assert late_s == pytest.approx(0.0875 / 343 * (1 + np.pi / 2), abs=2e-5)
    assert (left**2).sum() > 4 * (right**2).sum()
