"""Finds a corpus's splits, and pairs each mixture with its target by the scene's name."""

import os
import re
import sys
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from latentlink.audio.files import files_under
from latentlink.config import Data
from latentlink.errors import LatentlinkError, listing
from latentlink.manifest import key_of

SPLITS = ("train", "valid", "test")
SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}
ROLE_WORDS = {
    **dict.fromkeys(("mixed", "mix", "mixture", "mixtures", "noisy"), "mixed"),
    **dict.fromkeys(("target", "targets", "clean"), "target"),
}
OTHER_SIGNALS = re.compile(r"interferers?|hr|noise")
WORD = re.compile(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")
SEPARATORS = " _-.()[]"


@dataclass(frozen=True, slots=True)
class Scene:
    name: str
    mixed: Path
    target: Path | None


@dataclass
class Corpus:
    scenes: dict[str, list[Scene]] = field(default_factory=dict)
    faults: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A file that may play a role. Its scene is `head` and `tail`, the text around the role."""

    path: Path
    role: str
    folder: str
    head: str
    tail: str
    pattern: str

    @property
    def scene(self) -> str:
        return self.folder + "_".join(part for part in (self.head, self.tail) if part)


def split_paths(root: Path, suffix: str = "") -> dict[str, Path]:
    """Each split's folder or, with a suffix, its file."""
    if not root.is_dir():
        raise LatentlinkError(f"data.dir: {root} is not a folder")
    present = {
        path.name.lower().removesuffix(suffix): path
        for path in root.iterdir()
        if (path.name.lower().endswith(suffix) and path.is_file() if suffix else path.is_dir())
    }
    found = {}
    for split, names in SPLIT_NAMES.items():
        matches = [present[name] for name in names if name in present]
        if len(matches) > 1:
            raise LatentlinkError(f"Both {matches[0]} and {matches[1]} could be the {split} split")
        if matches:
            found[split] = matches[0]
    if "eval" in present:
        # Challenges call their test set `eval`. Beside a test set, it is for validation.
        found.setdefault("valid" if "test" in found else "test", present["eval"])
    return found


def find_corpus(data: Data) -> Corpus:
    folders = split_paths(data.dir)
    if "train" not in folders:
        raise LatentlinkError(f"{data.dir} has no train/ folder, and no train.tfr")
    corpus = Corpus()
    for split in SPLITS:
        if split in folders:
            corpus.scenes[split] = _pair(folders[split], data, split, corpus)
    return corpus


def held_out(names: list[str], share: float) -> set[str]:
    """Chosen by a hash of the name, so a scene stays in its split as the corpus grows."""
    if len(names) < 2:
        return set()
    draws = sorted((int(key_of(name), 16) / 16**16, name) for name in names)
    return {name for draw, name in draws[:-1] if draw < share} or {draws[0][1]}


def _pair(folder: Path, data: Data, split: str, corpus: Corpus) -> list[Scene]:
    candidates, unused = [], []
    for path in files_under(folder):
        text = os.fsencode("/".join(path.parts[len(folder.parts) :])).decode(
            errors="backslashreplace"
        )
        relative = PurePosixPath(unicodedata.normalize("NFC", text))
        readings = _readings(path, relative, data)
        candidates.append(readings)
        if not readings and not _other_signal(relative):
            unused.append(path)
    chosen = _settle(candidates)
    del candidates
    if unused and not (data.mixed or data.target):
        corpus.notes.append(
            f"{len(unused)} files in {folder.name}/ are named neither as a mixture nor as a "
            f"target and are not used, such as {unused[0].name}"
        )

    groups: dict[str, dict[str, list[_Candidate]]] = defaultdict(lambda: defaultdict(list))
    for candidate in chosen:
        groups[candidate.scene.casefold()][candidate.role].append(candidate)
    _refuse_choices(groups, folder)
    scenes, faults = [], corpus.faults.setdefault(split, [])
    for _, roles in sorted(groups.items()):
        mixed, target = (next(iter(roles[role]), None) for role in ("mixed", "target"))
        if mixed and (target or split == "test"):
            scenes.append(Scene(mixed.scene, mixed.path, target.path if target else None))
        elif mixed:
            faults.append(f"{mixed.path}: it has no target")
        elif target:
            faults.append(f"{target.path}: it has no mixture")
    # A scene's folder is part of its name only where it must be, so regrouping changes nothing.
    short = [Scene(scene.name.rpartition("/")[2], scene.mixed, scene.target) for scene in scenes]
    unique = len({scene.name.casefold() for scene in short}) == len(scenes)
    return sorted(short if unique else scenes, key=lambda scene: scene.name)


def _other_signal(relative: PurePosixPath) -> bool:
    return any(OTHER_SIGNALS.fullmatch(word.lower()) for word in WORD.findall(str(relative)))


def _readings(path: Path, relative: PurePosixPath, data: Data) -> list[_Candidate]:
    """Every way to read the file's path as a role and a scene, the likeliest first."""
    parents, stem = relative.parts[:-1], relative.stem
    patterns = {"mixed": data.mixed, "target": data.target}
    role_folders = [index for index, name in enumerate(parents) if _folder_role(name)]

    def prefix(without: int = -1) -> str:
        return "".join(f"{name}/" for index, name in enumerate(parents) if index != without)

    for role, pattern in patterns.items():
        if pattern and (starred := _starred(pattern, relative)) is not None:
            folder = "" if "/" in pattern else prefix(*_only(role_folders, parents, role))
            return [_Candidate(path, role, folder, starred, "", pattern)]
    readings = []
    for word in reversed(list(WORD.finditer(stem))):
        if role := ROLE_WORDS.get(word[0].lower(), ""):
            head, tail = stem[: word.start()], stem[word.end() :]
            kept = head.rstrip(SEPARATORS)
            pattern = f"*{stem[len(kept) :]}" if kept else f"{stem[: word.end()]}*"
            pattern = sys.intern(pattern + relative.suffix)
            for folder in dict.fromkeys([prefix(), prefix(*_only(role_folders, parents, role))]):
                readings.append(
                    _Candidate(path, role, folder, kept, tail.strip(SEPARATORS), pattern)
                )
    for index in reversed(role_folders):
        pattern = f"{'/'.join(parents[: index + 1])}/*{relative.suffix}"
        role = _folder_role(parents[index])
        readings.append(_Candidate(path, role, prefix(index), stem, "", pattern))
    return [reading for reading in readings if not patterns[reading.role]]


def _folder_role(name: str) -> str:
    roles = {ROLE_WORDS.get(word.lower()) for word in WORD.findall(name)} - {None}
    return str(roles.pop()) if len(roles) == 1 else ""


def _only(role_folders: list[int], parents: tuple[str, ...], role: str) -> list[int]:
    """The innermost folder that is named after `role`, if there is one."""
    return [index for index in role_folders if _folder_role(parents[index]) == role][-1:]


def _starred(pattern: str, relative: PurePosixPath) -> str | None:
    """What the pattern's stars stand for in this file's name: the scene."""
    text = str(relative) if "/" in pattern else relative.name
    literal = "(.*)".join(re.escape(part) for part in pattern.split("*"))
    found = re.fullmatch(literal, text, re.IGNORECASE)
    return "_".join(part for part in found.groups() if part) if found else None


def _settle(candidates: list[list[_Candidate]]) -> list[_Candidate]:
    """Where a path has several role words, takes the reading under which it has a partner."""
    unsettled = {at.scene.casefold() for own in candidates if len(own) > 1 for at in own}
    players: dict[tuple[str, str], set[Path]] = defaultdict(set)
    for reading in (at for own in candidates for at in own if at.scene.casefold() in unsettled):
        players[reading.scene.casefold(), reading.role].add(reading.path)

    def partnered(reading: _Candidate) -> bool:
        other = "target" if reading.role == "mixed" else "mixed"
        return bool(players.get((reading.scene.casefold(), other), set()) - {reading.path})

    return [next(filter(partnered, readings), readings[0]) for readings in candidates if readings]


def _refuse_choices(groups: dict[str, dict[str, list[_Candidate]]], folder: Path) -> None:
    """Stops where one scene has several files for a role, as the Clarity corpora do."""
    families: dict[str, list[_Candidate]] = defaultdict(list)
    for roles in groups.values():
        for members in list(roles.values()):
            if len(members) > 1:
                paths = [str(member.path) for member in members]
                raise LatentlinkError(listing("These files have the same scene and role:", paths))
            if members[0].head:
                families[members[0].folder + members[0].head].append(members[0])
    for family in families.values():
        tails = {member.tail.casefold() for member in family}
        unpaired = any(len(groups[member.scene.casefold()]) < 2 for member in family)
        microphones = any(re.fullmatch(r"ch_?\d+", tail) for tail in tails)
        if len(tails) > 1 and (microphones or (unpaired and "" in tails)):
            raise LatentlinkError(_choice_message(family, folder))


def _choice_message(family: list[_Candidate], folder: Path) -> str:
    def likeliest(role: str) -> str:
        patterns = [member.pattern for member in family if member.role == role]
        front = [pattern for pattern in patterns if fnmatchcase(pattern, "*[xdt]_CH1.*")]
        return (front or patterns or [f"*_{role}.wav"])[0]

    names = sorted(str(member.path.relative_to(folder)) for member in family)
    return (
        listing(f"Several files in {folder} could be a scene's mixture or target:", names)
        + "\nSay which to use under [data], for example:"
        + f'\n  mixed = "{likeliest("mixed")}"\n  target = "{likeliest("target")}"'
    )
