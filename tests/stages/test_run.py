"""One whole run of a two-exchange model, and all that can be done with it."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pystoi
import pytest
import soundfile

import latentlink as ll
from fixtures import models
from latentlink.scoring import opus
from support import MODELS, RATE, command, project, require, scene, si_sdr, write

CONFIG = """
[data]
duration = 0.5
[model]
file = "model.keras"
left = ["mid_left"]
right = ["mid_right"]
[train]
kbps = [12, 24]
steps = 100
batch_size = 4
width = 8
epochs = 2
[evaluate]
peer_curves = false
loss = [0.3]
burst = [1]
delay_ms = [2]
"""
HOSTILE = "=SUM(1)<img src=x onerror=alert(1)>$_"
LINKS = ("enc_left", "enc_right", "mid_left", "mid_right")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    path = project(folder, counts=(16, 6, 2), config=CONFIG)
    for role in ("mixed", "target"):
        (folder / f"data/test/S0_{role}.wav").rename(folder / f"data/test/{HOSTILE}x_{role}.wav")
    write(folder / "data/test/silent_mixed.wav", scene(5)[0])
    write(folder / "data/test/silent_target.wav", np.zeros((RATE, 2)))
    write(folder / "data/train/silent_mixed.wav", np.zeros((RATE, 2)))
    write(folder / "data/train/silent_target.wav", np.zeros((RATE, 2)))
    models.fused().save(folder / "model.keras")
    output = command("run", path)
    assert "trained on CPU:0" in output and "tensorflow" not in output.lower()
    return path


@pytest.fixture
def run(config):
    return config.parent / "runs/first"


def point(config, method, kbps=None):
    return next(p for p in ll.run(config) if (p.method, p.target_kbps) == (method, kbps))


def through_packets(run, noisy):
    """The fused model by hand, on the public codecs. Returns its output and each link's bytes."""
    layer, sent = models.fused().get_layer, {}

    def exchange(kind, own):
        heard = {}
        for side, far in zip(models.SIDES, models.SIDES[::-1], strict=True):
            codec = ll.Codec.load(run / f"codecs/12kbps/{kind}_{far}")
            sent[f"{kind}_{far}"] = packets = codec.compress(own[far])
            restored = codec.decompress(packets, side={f"{kind}_{side}": own[side]})
            heard[side] = own[side] + restored[: len(own[side])]
        return heard

    front = exchange(
        "enc",
        {
            s: layer(f"enc_{s}")(noisy[None, :, [ear]])[0].numpy()
            for ear, s in enumerate(models.SIDES)
        },
    )
    back = exchange("mid", {s: layer(f"mid_{s}")(front[s]).numpy() for s in models.SIDES})
    ears = [
        layer(f"dec_{s}")((layer(f"mask_{s}")(back[s]) * front[s])[None])[0, :, 0]
        for s in models.SIDES
    ]
    return np.stack(ears, 1), sent


def test_the_baselines_score_what_keras_and_pystoi_give(config):
    model, scores = models.fused(), []
    for noisy, clean in (scene((2, at)) for at in range(2)):
        output = models.as_ears(
            model.predict(models.as_model_inputs(model, noisy.T[None]), verbose=0)
        )[0]
        scores += [
            (
                si_sdr(output[ear], clean[:, ear]),
                si_sdr(noisy[:, ear], clean[:, ear]),
                pystoi.stoi(clean[:, ear], noisy[:, ear], RATE),
            )
            for ear in (0, 1)
        ]
    plain, noisy = point(config, "uncompressed"), point(config, "noisy")
    assert (plain.si_sdr_db, noisy.si_sdr_db, noisy.stoi) == pytest.approx(
        np.mean(scores, 0), abs=0.005
    )
    assert (plain.kbps, plain.undefined["si_sdr_db"], plain.exchanges) == (18 * 32, 1, 2)
    assert point(config, "mse_autoencoder").kbps == (3 + 2) * 32


def test_a_codec_point_is_what_its_real_packets_give(config, run):
    scenes = [scene((2, 0)), scene((2, 1)), scene(5)]
    outputs, sent = zip(*(through_packets(run, noisy) for noisy, _ in scenes), strict=True)
    scores = [si_sdr(outputs[at][:, ear], scenes[at][1][:, ear]) for at in (0, 1) for ear in (0, 1)]
    sizes = {name: [len(packet) for one in sent for packet in one[name]] for name in LINKS}
    busier = max(sum(sizes[f"enc_{side}"] + sizes[f"mid_{side}"]) for side in models.SIDES)
    found = point(config, "codec", 12)
    assert found.si_sdr_db == pytest.approx(np.mean(scores), abs=0.02)
    assert found.kbps == pytest.approx(8 * busier / (3 * 999), rel=0.002)
    assert found.peak_packet_bytes == max(map(max, sizes.values()))
    assert found.algorithmic_delay_ms == 6


def test_rates_are_met_and_buy_quality(config, run):
    low, high = (point(config, "codec", kbps) for kbps in (12, 24))
    assert (low.kbps, high.kbps) == pytest.approx((12, 24), rel=0.12)  # Of just 3 s.
    assert high.fidelity_db > low.fidelity_db > point(config, "muted").fidelity_db + 3
    assert point(config, "klt", 24).kbps == pytest.approx(24, rel=0.2)
    radio = json.loads((run / "results.json").read_text())["radio"]
    assert [(p["loss"], p["link_delay_ms"]) for p in radio] == [(0.3, 0), (0, 2)]
    assert all(p["fidelity_db"] < low.fidelity_db - 1 for p in radio)


def test_opus_runs_at_a_constant_rate_without_its_look_ahead(config):
    require(opus.binding(), "libopus")
    found = point(config, "opus", 24)
    assert (found.kbps, found.peak_packet_bytes) == (24, 15)
    assert found.fidelity_db > 8


def test_a_finished_run_and_help_import_no_tensorflow(config, run):
    before = {
        path: path.stat().st_mtime_ns for path in run.rglob("*") if path.suffix in (".bin", ".html")
    }
    for arguments in (["--help"], ["run", config], ["inspect", config.parent], ["links", config]):
        imports = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert re.search(r"\| +typer\n", imports) and not re.search(r"\| +tensorflow\n", imports)
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_enhance_writes_what_the_packets_give(config, run, tmp_path):
    noisy = 40 * scene(7)[0]
    write(tmp_path / "in.wav", noisy)
    ll.enhance(config, tmp_path / "in.wav", tmp_path / "out.wav", kbps=12)
    written, expected = soundfile.read(tmp_path / "out.wav")[0], through_packets(run, noisy)[0]
    assert np.abs(written).max() > 1
    assert si_sdr(written.ravel(), expected.ravel()) > 40
    with pytest.raises(ll.LatentlinkError, match="is the input"):
        ll.enhance(config, tmp_path / "in.wav", tmp_path / "in.wav")


def test_two_processes_that_share_only_packets(config, run, tmp_path):
    [folder] = ll.export(config, kbps=12)
    noisy, pipes, processes = scene(8, 20_000)[0], [os.pipe(), os.pipe()], []
    for ear, side in enumerate(models.SIDES):
        write(tmp_path / f"{side}.wav", noisy[:, ear])
        blind = "import sys; sys.modules['tensorflow'] = None; import latentlink.runtime.__main__"
        line = [sys.executable, "-c", blind, folder / side, f"{side}.wav", f"out-{side}.wav"]
        processes.append(
            subprocess.Popen(line, cwd=tmp_path, stdin=pipes[ear][0], stdout=pipes[1 - ear][1])
        )
    for end in (*pipes[0], *pipes[1]):
        os.close(end)
    assert [process.wait(60) for process in processes] == [0, 0]
    expected = through_packets(run, noisy)[0]
    for ear, side in enumerate(models.SIDES):
        assert si_sdr(soundfile.read(tmp_path / f"out-{side}.wav")[0], expected[:, ear]) > 35


def test_names_stay_text_in_the_spreadsheet(config, run):
    rows = list(csv.DictReader((run / "report/scenes.csv").read_text().splitlines()))
    own = [row for row in rows if row["method"] == "uncompressed"]
    assert [row["scene"] for row in own] == [f"'{HOSTILE}x", "S1", "silent"]
    mean = np.mean([float(row["si_sdr_db"]) for row in own[:2]])
    assert mean == pytest.approx(point(config, "uncompressed").si_sdr_db)
    assert (run / "report/figures/rate-stoi.pdf").read_bytes().startswith(b"%PDF")


PROBE = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  document.title = JSON.stringify({
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    broken: all("img").filter(image => !image.naturalWidth).length,
    outside: all("[src], [href]").filter(node => !(node.src || "").startsWith("data:")).length,
    seconds: all("audio").map(audio => Math.round(audio.duration)),
    cells: all("td").map(cell => cell.textContent).filter(text => text.includes("SUM")),
  });
})</script>"""


@pytest.mark.parametrize("width", [1400, 500])
def test_the_page_in_a_browser(config, run, tmp_path, width):
    require(shutil.which("chromium"), "chromium")
    page = re.sub("<meta http-equiv.*", "", (run / "report/report.html").read_text())
    (tmp_path / "page.html").write_text(page.replace("</body>", PROBE + "</body>"))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium refuses to start as root without it.
    line = [
        "chromium",
        *flags,
        f"--window-size={width},900",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    dom = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(
        re.search("<title>(.*?)</title>", dom)[1].replace("&lt;", "<").replace("&gt;", ">")
    )
    assert set(seen.pop("seconds")) == {1}
    assert seen == {"overflow": 0, "broken": 0, "outside": 0, "cells": [f"{HOSTILE}x"]}


def test_stale_codecs_are_never_used(config):
    for changed in (
        {"train.packet_ms": 4},
        {
            "model.file": None,
            "model.builder": f"{MODELS}:crossed",
            "model.left": [],
            "model.right": [],
        },
    ):
        with pytest.raises(ll.LatentlinkError, match="latentlink train"):
            ll.export(config, changed)
