"""Expand a config's globs and matrix into the checks of a sweep."""

import fnmatch
import functools
import glob
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from opdiff.diagnose.request import Request, make_request
from opdiff.errors import OpdiffError
from opdiff.options import FixOptions, Options, make_fix_options, make_options, opset_settings
from opdiff.program.folders import expanded
from opdiff.program.metadata import named_file
from opdiff.report.sweep import MODEL_FILE, OWN_FILES, Fault
from opdiff.store import fetch, unpack
from opdiff.store.store import Store
from opdiff.urls import split_query, without_credentials
from opdiff.zoo.config import Accepted, Config, Entry

_GENERIC = ("inference", "model", "__model__")
# What the name of a model's folder of reports cannot hold.
_UNSAFE = re.compile(r"[/\\\x00-\x1f]|^\." + ('|[:*?"<>|]' if sys.platform == "win32" else ""))
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Member:
    """One check of a sweep. ``problem`` says why it cannot even be looked for."""

    name: str
    base_name: str
    path: str
    inputs: tuple[str, ...]
    onnx: str | None
    options: Options
    accept: tuple[Accepted, ...]
    problem: str | None = None
    fix: bool = False
    fix_options: FixOptions = field(default_factory=FixOptions)
    redo: bool = False

    def request(self, store: Store, out: Path, warn: Callable[[str], None]) -> Request:
        """Its check, with whatever lies at a URL or in an archive brought into the store."""
        if self.problem:
            raise OpdiffError(self.problem)
        return make_request(
            store, self.path, self.inputs, self.onnx, warn, options=self.options, out=out,
            name=self.name, redo=self.redo, output=out / MODEL_FILE if self.fix else None,
            fix=self.fix_options,
        )  # fmt: skip

    def without_secrets(self) -> "Member":
        """A URL may hold a password or a signature."""
        return replace(self, path=without_credentials(self.path), inputs=(), onnx=None)

    def is_covered_by(self, rule: Accepted) -> bool:
        return _fits((self.name, self.base_name), rule.model)

    def matches(self, rule: Accepted, fault: Fault) -> bool:
        short = fault.op.partition(".")[2]
        return (
            self.is_covered_by(rule)
            and _fits((fault.op, short, short.rstrip("_")), rule.op)
            and _fits((fault.kind,), rule.kind)
            and _fits((fault.layer,), rule.layer)
            and all(_same(fault.attributes.get(k), v) for k, v in rule.attributes.items())
        )

    def excuse(self, fault: Fault) -> str | None:
        """The reason for which the config accepts a fault, if it does."""
        return next((rule.reason for rule in self.accept if self.matches(rule, fault)), None)


def _fits(texts: tuple[str, ...], pattern: str) -> bool:
    return pattern in texts or bool(fnmatch.filter(texts, pattern))


def _same(stored: object, written: object) -> bool:
    """A float32 attribute is stored with more digits than people write."""
    if isinstance(stored, float) and isinstance(written, int | float):
        return abs(stored - written) <= 1e-6 * abs(stored)
    return stored == written


def _resolve(source: str, base: Path) -> str:
    source = source.removeprefix("file://")
    return source if fetch.is_url(source) else (base / expanded(source)).as_posix()


def _stem(source: str) -> str:
    path = PurePosixPath(without_credentials(source))
    suffixes = (*unpack.SUFFIXES, ".json", ".pdmodel")
    stem = next(
        (path.name[: -len(s)] for s in suffixes if path.name.lower().endswith(s)), path.name
    )
    return path.parent.name if stem in _GENERIC and path.parent.name else stem


def _filled_in(source: str, model: str, base: Path) -> str:
    """A source with {name} and {path} replaced. One under {path} gets the model's query."""
    folder, query = split_query(model)
    if folder.endswith((".json", ".pdmodel")):
        folder = folder.rpartition("/")[0]
    source += query if source.startswith("{path}") and "?" not in source else ""
    return _resolve(source.replace("{name}", _stem(model)).replace("{path}", folder), base)


def _glob(pattern: str, base: Path) -> list[str]:
    found = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
    return [(base / path).as_posix() for path in sorted(found)]


def _matches(entry: Entry, base: Path) -> Iterator[tuple[str, str, str | None]]:
    """The name, the path and any problem of each model that an entry stands for."""
    source = _resolve(entry.path, base)
    shown = without_credentials(entry.path)
    if not re.search(r"[*?\[]", shown) or (not fetch.is_url(source) and Path(source).exists()):
        yield entry.name or _stem(source), source, None
        return
    problem: str | None = f"Nothing matches {shown}. Paths are relative to the config."
    try:
        pattern = str(expanded(entry.path))
        found = fetch.glob_urls(source) if fetch.is_url(source) else _glob(pattern, base)
    except OpdiffError as error:
        found, problem = [], str(error)
    models = (*unpack.SUFFIXES, ".json", ".pdmodel", "__model__")
    found = [
        p for p in found if fetch.is_url(p) or not Path(p).is_file() or p.lower().endswith(models)
    ]
    for path in found:
        template = entry.name or "{name}"
        template += "" if "{name}" in template else "-{name}"
        text = os.fsencode(path).decode(errors="replace")
        problem = None if text == path else f"The name {text} is not in UTF-8. Rename it."
        yield template.replace("{name}", _stem(text)), text, problem
    if not found:
        yield _UNSAFE.sub("_", entry.name or shown), source, problem


def _fix_opset(name: str, written: dict[str, Any]) -> dict[str, Any]:
    try:
        return opset_settings(written.get("opset"), written.get("raise_opset"))
    except OpdiffError as error:
        raise OpdiffError(f"{name}: {error}") from None


def _members(config: Config, entry: Entry, base: Path, provider: str | None) -> Iterator[Member]:
    names = {*Options.model_fields, *FixOptions.model_fields}
    own = entry.model_dump(include=entry.model_fields_set & names)
    defaults = config.defaults.model_dump(include=names)
    merged = {k: {**defaults[k], **v} if isinstance(v, dict) else v for k, v in own.items()}
    choices = (entry.fix, config.defaults.fix, config.fix)
    fix = next(choice for choice in choices if choice is not None) and not entry.onnx
    written = config.defaults.model_dump(exclude_unset=True) | own
    forced = {"provider": provider} if provider else {}
    axes = {k: v for k, v in config.matrix.model_dump().items() if k not in own}
    axes |= entry.matrix.model_dump(exclude_unset=True) if entry.matrix else {}
    axes = {axis: values for axis, values in axes.items() if values and axis not in forced}
    inputs = entry.inputs if "inputs" in entry.model_fields_set else config.defaults.inputs
    for name, path, problem in _matches(entry, base):
        place = functools.partial(_filled_in, model=path, base=base)
        for values in itertools.product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            suffix = "".join(f"-opset{v}" if k == "opset" else f"-{v}" for k, v in chosen.items())
            settings: dict[str, Any] = defaults | merged | chosen | forced
            for files in ("op_libraries", "lowerings"):
                # No {path} here: it would lead into a model's folder, archive or URL.
                settings[files] = [base / expanded(file) for file in settings[files]]
            if fix:
                settings |= _fix_opset(name + suffix, written | chosen)
            settings["metadata"] = {
                key: f"@{place(file)}" if (file := named_file(value)) else value
                for key, value in settings["metadata"].items()
            }
            of_fix = make_fix_options(**{k: settings[k] for k in FixOptions.model_fields if fix})
            yield Member(
                name + suffix, name, path, tuple(map(place, inputs)),
                entry.onnx and place(entry.onnx),
                make_options(**{k: settings[k] for k in Options.model_fields}),
                (*entry.accept, *config.accept), problem, fix, of_fix,
            )  # fmt: skip


def expand(config: Config, base: Path, provider: str | None = None) -> list[Member]:
    """Every check of the sweep. ``provider`` overrides the config's, its matrix included."""
    members = []
    for number, entry in enumerate(config.models):
        for member in _members(config, entry, base, provider):
            long = len(member.name.encode(errors="replace")) > _MAX_NAME_BYTES
            if _UNSAFE.search(member.name) or member.name in ("", *OWN_FILES) or long:
                raise OpdiffError(
                    f"models[{number}].name: {member.name!r} cannot name a folder of the output. "
                    "Choose a short one without slashes or a leading dot."
                )
            members.append(member)
    name, uses = Counter(member.name.casefold() for member in members).most_common(1)[0]
    if uses > 1:
        raise OpdiffError(
            f"models: {uses} models are named {name!r}. Give each a `name` of its own."
        )
    return members
