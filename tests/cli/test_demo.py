import json

from support import command


def test_the_demo_trains_a_model_that_gains_3_db(tmp_path):
    settings = ["train.kbps=[]", "evaluate.peers=[]", "train.epochs=1"]
    command("demo", "--out", tmp_path, *(f"--set={setting}" for setting in settings))
    points = json.loads((tmp_path / "runs/demo/results.json").read_text())["points"]
    scores = {point["method"]: point["si_sdr_db"] for point in points}
    assert scores["uncompressed"] > max(scores["noisy"], scores["muted"]) + 3
    assert "No codecs were trained" in (tmp_path / "runs/demo/report/report.html").read_text()


def test_the_demo_leaves_a_used_folder_alone(config):
    assert "holds other files" in command("demo", "--out", config.parent, status=2)
