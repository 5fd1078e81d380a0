"""Runs the docs' examples as written, but for fewer training steps."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import soundfile

from latentlink import Config
from support import RATE, ROOT, command, project

QUICK = [
    "train.steps=4",
    "train.epochs=1",
    "evaluate.peers=[]",
    "evaluate.loss=[]",
    "evaluate.delay_ms=[]",
]


def follow(page, folder):
    """A block that starts with a file's name is that file. Python blocks in a row run as one."""
    output, script = "", ""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    for language, text in [*blocks, ("end", "")]:
        named = re.match(r"# (\w+\.(?:py|toml))", text)
        if language == "python" and not named:
            script += text
            continue
        if script:
            subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
            script = ""
        if named:
            with (folder / named[1]).open("a") as file:
                file.write(text)
        for line in text.splitlines() if language == "sh" else ():
            settings = [f"--set={setting}" for setting in QUICK if "experiment.toml" in line]
            output += command(*shlex.split(line)[1:], *settings, cwd=folder)
    return output


def test_from_predict_to_a_stream(tmp_path):
    follow("streaming.md", tmp_path)
    assert "shape (499, 32); 64 records" in command("inspect", tmp_path / "tfrecords/mine")


def test_own_model_to_codecs_export_and_sweep(tmp_path):
    project(tmp_path, counts=(2, 1, 1), samples=4 * RATE, config="")
    assert "2 links in 1 exchange" in follow("own-model.md", tmp_path)
    follow("codecs.md", tmp_path)
    assert np.load(tmp_path / "out.npy").shape == (600, 16)
    assert soundfile.info(tmp_path / "enhanced.wav").frames == 4 * RATE
    follow("export.md", tmp_path)
    device = json.loads((tmp_path / "runs/first/export/8kbps/left/device.json").read_text())
    assert [phase["file"] for phase in device["phases"]] == ["phase0.tflite", "phase1.tflite"]
    follow("training.md", tmp_path)
    assert len((tmp_path / "runs/first/sweep/ranking.csv").read_text().splitlines()) == 1 + 4


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    for section, field in Config.model_fields.items():
        own = page.split(f"## `[{section}]`")[1].split("\n## ")[0]
        missing = [
            key for key in getattr(field.annotation, "model_fields", ()) if f"`{key}`" not in own
        ]
        assert missing in ([], ["device"])
