"""The commands that take a config."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, echo

if TYPE_CHECKING:
    from latentlink.experiment import Experiment
    from latentlink.scoring.points import Results

Config = Annotated[Path, Argument(metavar="[CONFIG]", help="The experiment's TOML file.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting.")
]
Device = Annotated[str | None, Option(help="auto, cpu, gpu, gpu:1 or gpu:0,1, for every stage.")]
Eager = Annotated[bool, Option("--eager", help="Run train_step eagerly, for a debugger.")]
Kbps = Annotated[float | None, Option(help="One of the trained rates.")]
DEFAULT = Path("experiment.toml")


def _overrides(settings: Set, device: Device = None, eager: bool = False) -> dict[str, Any]:
    from latentlink.config import parse_overrides

    sections = ("run", "extract", "train", "evaluate") if device else ()
    overrides = parse_overrides(settings or []) | {f"{name}.device": device for name in sections}
    return overrides | {"train.eager": True} if eager else overrides


def _workflow() -> Any:
    from latentlink import workflow

    return workflow


def _open(config: Path, settings: Set, device: Device = None, eager: bool = False) -> "Experiment":
    return _workflow().open_experiment(config, _overrides(settings, device, eager))


def _show(results: "Results") -> None:
    from latentlink.report import answer, tables

    echo(f"{tables.points_table([*results.in_order, *results.radio])}\n\n{answer.summary(results)}")


def demo(
    out: Annotated[Path, Option(help="A new or empty folder.")] = Path("latentlink-demo"),
    settings: Set = None,
    device: Device = None,
) -> None:
    """Make scenes and a small model, then run every stage on them."""
    from latentlink.demo import running

    _show(running.demo(out, _overrides(settings, device)))


def links(config: Config = DEFAULT, settings: Set = None, device: Device = None) -> None:
    """Show what crosses between the sides, and the disk that it needs."""
    from latentlink.report.links import links_text

    echo(links_text(_open(config, settings, device)))


def encode(config: Config = DEFAULT, settings: Set = None, device: Device = None) -> None:
    """Turn wav pairs into TFRecords."""
    _workflow().encode(_open(config, settings, device))


def extract(config: Config = DEFAULT, settings: Set = None, device: Device = None) -> None:
    """Write every link's latents to disk."""
    _workflow().up_to_latents(_open(config, settings, device))


def train(
    config: Config = DEFAULT, settings: Set = None, device: Device = None, eager: Eager = False
) -> None:
    """Train float autoencoders, and codecs for each rate."""
    _workflow().up_to_codecs(_open(config, settings, device, eager))


def evaluate(config: Config = DEFAULT, settings: Set = None, device: Device = None) -> None:
    """Score the codecs and their peers with real packets."""
    _show(_workflow().up_to_results(_open(config, settings, device)))


def report(config: Config = DEFAULT, settings: Set = None, device: Device = None) -> None:
    """Write an HTML page with figures and audio."""
    experiment, workflow = _open(config, settings, device), _workflow()
    with experiment.writing():
        workflow.report(experiment, workflow.up_to_results(experiment))


def run(
    config: Config = DEFAULT, settings: Set = None, device: Device = None, eager: Eager = False
) -> None:
    """Run every stage that is not up to date."""
    _show(_workflow().everything(_open(config, settings, device, eager)))


def sweep(
    config: Config = DEFAULT, settings: Set = None, device: Device = None, eager: Eager = False
) -> None:
    """Train the grid under [sweep], and rank it on valid."""
    from latentlink.sweeping import ranking_table

    echo(ranking_table(_workflow().sweep(config, _overrides(settings, device, eager))))


def enhance(
    config: Annotated[Path, Argument(help="The experiment's TOML file.")],
    source: Annotated[Path, Argument(help="A stereo audio file.")],
    out: Annotated[Path, Argument(help="The wav file to write.")],
    kbps: Kbps = None,
    loss: Annotated[float, Option(help="The share of packets to lose.")] = 0.0,
    burst: Annotated[float, Option(help="How many are lost in a row, on average.")] = 1.0,
    delay_ms: Annotated[float, Option(help="How late the link delivers.")] = 0.0,
    settings: Set = None,
    device: Device = None,
) -> None:
    """Run a wav through the split model and real packets."""
    radio = {"loss": loss, "burst": burst, "delay_ms": delay_ms}
    _workflow().enhance(config, source, out, _overrides(settings, device), kbps=kbps, **radio)


def export(
    config: Config = DEFAULT, kbps: Kbps = None, settings: Set = None, device: Device = None
) -> None:
    """Write LiteRT models and tables for each device."""
    _workflow().export(config, _overrides(settings, device), kbps=kbps)


def clean(
    config: Config = DEFAULT,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list.")] = False,
    trained: Annotated[bool, Option("--trained", help="Delete replaced codecs too.")] = False,
    settings: Set = None,
) -> None:
    """List and free what is stale."""
    from latentlink import cleaning

    for line in cleaning.clean(_open(config, settings), dry_run, trained):
        echo(line)


COMMANDS = (
    demo,
    links,
    encode,
    extract,
    train,
    evaluate,
    report,
    run,
    sweep,
    enhance,
    export,
    clean,
)
