import pytest

from latentlink import Config, LatentlinkError
from latentlink.config import parse_overrides
from support import command


def test_init_writes_a_config_of_the_defaults_and_overwrites_nothing(tmp_path):
    command("init", cwd=tmp_path)
    (tmp_path / "bare.toml").write_text('model.file = "enhancer.keras"')
    assert Config.load(tmp_path / "experiment.toml") == Config.load(tmp_path / "bare.toml")
    assert "already exists" in command("init", cwd=tmp_path, status=2)
    assert "enhancer.keras: no such file" in command(
        "run", "experiment.toml", cwd=tmp_path, status=2
    )


def test_a_config_as_people_save_it(tmp_path):
    path = tmp_path / "a.toml"
    path.write_bytes(
        b'\xef\xbb\xbf[data]\r\ndir = "../wavs"\r\n'
        b'[train]\r\nkbps = 8\r\n[run]\r\ndevice = "GPU: 1"'
    )
    config = Config.load(
        path, parse_overrides(["train.packet_ms=4", "model.left=[a,b]", "run.dir=x"])
    )
    assert (config.data.dir, config.run.dir) == (tmp_path.parent / "wavs", tmp_path / "x")
    assert (config.train.kbps, config.train.packet_ms, config.run.device) == ((8,), 4, "gpu:1")
    assert config.model.left == ("a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nkpbs = [8]", "train.kpbs: unknown key. Did you mean 'train.kbps'"),
        ("[data]\ndevice = 'cpu'", "data.device: unknown key"),
        ("[train]\nkbps = [-1]", "train.kbps.0"),
        ("[train]\nkbps = [nan]", "train.kbps.0"),
        ("[train]\nkbps = true", "train.kbps.0"),
        ("[data]\ndir = \u201cdata\u201d", "straight quotes"),
        ('[data]\ndir = "C:\\Users"', "forward slashes"),
        ('[data]\ndir = "D:\\new\\train"', "forward slashes"),
        ("[run]\ndevice = 'cuda'", "is auto, cpu, gpu"),
    ],
)
def test_faults_name_their_key(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(LatentlinkError, match=message):
        Config.load(tmp_path / "a.toml")


def test_a_missing_gpu_is_an_error_before_any_work(config):
    assert "sees" in command("run", config, "--device", "gpu:63", status=2)
    assert not (config.parent / "tfrecords").exists()
