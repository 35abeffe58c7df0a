"""The settings of one check. The command line, the API and sweep configs all fill this model."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from opdiff.errors import OpdiffError
from opdiff.targets import CPU, DEPLOYED, PROVIDERS
from opdiff.urls import without_credentials

M = TypeVar("M", bound=BaseModel)
OPSETS = range(7, 24)
FIX_OPSET, LOWEST_FIX_OPSET = 17, 11
# `fix` sets these itself.
CHECK_ONLY = ("optimize", "vary_shapes", "strategy", "ops", "repeat", "remedies")
# Names in a file that start so are opdiff's own.
RESERVED = "opdiff."
_DEPLOYED = tuple(DEPLOYED)
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def parse_shape(value: Any) -> Any:
    """Read ``1,3,224,224``, ``1x3x224x224`` or ``[1, 3, 224, 224]``; ``[]`` is a scalar."""
    if isinstance(value, int):
        return (value,)
    if not isinstance(value, str):
        return value
    inner = value.strip().strip("[]()").strip().rstrip(",")
    sizes = re.split(r"\s*[,xX*\u00d7\uff0c]\s*|\s+", inner) if inner else []
    if not all(size.isascii() and size.isdigit() for size in sizes):
        raise ValueError(f"{value!r} is not a shape; write sizes such as 1,3,224,224")
    return tuple(int(size) for size in sizes)


def parse_pin(value: Any) -> Any:
    """Read a shape in which -1 leaves an axis dynamic."""
    if not isinstance(value, str):
        return value
    sizes = [size == "-1" for size in re.findall(r"-?[0-9]+", value)]
    parsed = parse_shape(re.sub(r"-1(?![0-9])", "0", value))
    return tuple(-1 if dynamic else size for dynamic, size in zip(sizes, parsed, strict=True))


def parse_range(value: Any) -> Any:
    """Read ``LOW,HIGH``."""
    if isinstance(value, str):
        value = re.split(r"\s*[,:]\s*", value.strip().strip("[]()"))
    try:
        low, high = (float(bound) for bound in value)
    except (TypeError, ValueError):
        raise ValueError("write a range as LOW,HIGH, such as 0,255") from None
    if not -1e300 < low <= high < 1e300:
        raise ValueError("a range needs finite bounds, the lower one first")
    return low, high


def parse_size(value: Any) -> Any:
    """Read a number of bytes such as ``3GB`` or ``512 MiB``; units are powers of 1024."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*([kmgt]?)i?b?\s*", value.lower())
    if not match:
        raise ValueError(f"{value!r} is not a size; write one such as 3GB")
    return int(float(match[1]) * _UNITS[match[2]])


def parse_age(text: str) -> float:
    """Read a time such as ``30d``, ``12h`` or ``2w`` as seconds."""
    match = re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]+)?)\s*([smhdw])[a-z]*\s*", text.lower())
    if not match or "mo" in text.lower():
        raise ValueError(f"{text!r} is not an age; write one such as 30d or 12h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[match[2]]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _split(value: Any) -> Any:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return tuple(text.replace(",", " ").split()) if isinstance(text, str) else value


def _as_text(value: Any) -> Any:
    """A path stands for the text in that file."""
    if isinstance(value, Path):
        return f"@{value.absolute()}"
    return str(value) if type(value) is int else value


def _encodable(text: str) -> str:
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError(f"{text!r:.60} is not text in UTF-8")
    return text


def _free_name(name: str) -> str:
    if not (name.strip() and name.isprintable()):
        raise ValueError(f"{name!r:.60} is not a name; give one line of text")
    if name.startswith(RESERVED):
        raise ValueError(f"names that start with {RESERVED!r} are reserved; give another")
    return name


Name = Annotated[str, AfterValidator(_free_name)]
MetadataValue = Annotated[str, BeforeValidator(_as_text), AfterValidator(_encodable)]


def _files(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    for item in listed:
        if not isinstance(item, str | os.PathLike):
            raise ValueError(f"give the path of a file, not a {type(item).__name__}")
        if "://" in os.fspath(item):
            raise ValueError("code is never loaded from a URL; give a file on this machine")
    return tuple(map(os.fspath, listed))


Files = Annotated[tuple[Path, ...], BeforeValidator(_files)]
Shape = Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(parse_shape)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Opset = Annotated[int, Field(ge=OPSETS[0], le=OPSETS[-1])]
Provider = Annotated[Literal[PROVIDERS], BeforeValidator(_lower)]  # type: ignore[valid-type]
TargetName = Annotated[Literal[_DEPLOYED], BeforeValidator(_lower)]  # type: ignore[valid-type]
Strategy = Literal["all", "bisect", "linear", "traverse"]
Optimizer = Annotated[Literal["none", "polygraphy", "onnxoptimizer"], BeforeValidator(_lower)]


class Options(BaseModel):
    """Everything that shapes a check, apart from the model and its inputs."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    opset: Opset = 9
    optimize: Optimizer = "none"
    fp16: bool = False
    provider: Provider = CPU.provider
    tf32: bool = False
    tolerance: Tolerance = 2e-5
    op_tolerances: dict[str, Tolerance] = {}
    seed: int = Field(default=0, ge=0)
    shapes: dict[str, Shape] = {}
    ranges: dict[str, Annotated[tuple[float, float], BeforeValidator(parse_range)]] = {}
    vary_shapes: bool = False
    probe_samples: Annotated[int, Field(ge=1)] | None = None
    strategy: Strategy = "all"
    ops: Annotated[tuple[str, ...], BeforeValidator(_split)] = ()
    iterations: int = Field(default=100, ge=1)
    repeat: int = Field(default=1, ge=1, le=1000)
    remedies: bool = True
    timeout: float = Field(default=60, gt=0, le=86_400)
    memory_budget: Annotated[int, Field(ge=2**28), BeforeValidator(parse_size)] | None = None
    op_libraries: Files = ()

    @model_validator(mode="after")
    def _traverse_has_a_start(self) -> Self:
        if self.strategy == "traverse" and not self.ops:
            raise ValueError("the strategy traverse needs an op to start from; give it in ops")
        return self


class FixOptions(BaseModel):
    """What `fix` takes beyond the settings of a check."""

    model_config = Options.model_config

    diagnosis: bool = True
    raise_opset: bool = True  # `opset_settings` turns it off beside an opset that was given.
    fp16: bool = False
    int8: bool = False
    targets: Annotated[tuple[TargetName, ...], BeforeValidator(_split)] = ()
    passes: bool = True
    rename: dict[str, Name] = {}
    metadata: dict[Name, MetadataValue] = {}
    lowerings: Files = ()
    end_before: Annotated[tuple[str, ...], BeforeValidator(_split)] = ()
    pin: dict[
        str, Annotated[tuple[Annotated[int, Field(ge=-1)], ...], BeforeValidator(parse_pin)]
    ] = {}

    @model_validator(mode="after")
    def _has_one_precision(self) -> Self:
        if self.fp16 and self.int8:
            raise ValueError("fp16 and int8 each make a file of their own; give one of them")
        return self


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known word, or nothing."""
    spellings = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[near[0]]!r}?" if near else ""


def describe(error: ValidationError, keys_at: Callable[[Any], Iterable[str]]) -> str:
    """One line for each wrong setting, naming its key."""
    lines = []
    for item in error.errors():
        path = (part for part in item["loc"] if part != "[key]")
        key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
        if item["type"] == "extra_forbidden":
            text = "unknown key." + suggest(str(item["loc"][-1]), keys_at(item["loc"]))
        else:
            text = item["msg"].removeprefix("Value error, ")
            if item["type"] not in ("missing", "value_error"):
                text += f" (got {without_credentials(repr(item['input'])):.60})"
        lines.append(f"{key}: {text}" if key else text)
    return "\n".join(lines)


def _validated(kind: type[M], settings: Mapping[str, Any]) -> M:
    try:
        return kind(**{key: value for key, value in settings.items() if value is not None})
    except ValidationError as error:
        raise OpdiffError(describe(error, lambda _: kind.model_fields)) from None


def make_options(**settings: Any) -> Options:
    """Validate settings; one that is None keeps its default."""
    return _validated(Options, settings)


def make_fix_options(**settings: Any) -> FixOptions:
    return _validated(FixOptions, settings)


def opset_settings(opset: Any, raise_opset: Any) -> dict[str, Any]:
    """Those of `fix`, from what a user gave. An opset that was given is kept, unless they ask."""
    may_raise = opset is None if raise_opset is None else raise_opset
    may_raise = make_fix_options(raise_opset=may_raise).raise_opset
    opset = FIX_OPSET if opset is None else make_options(opset=opset).opset
    if opset < LOWEST_FIX_OPSET and not may_raise:
        raise OpdiffError(
            f"opset: `fix` writes no opset below {LOWEST_FIX_OPSET} (got {opset}). "
            f"Give {LOWEST_FIX_OPSET} or a later one."
        )
    return {"opset": opset, "raise_opset": may_raise}


def make_settings(given: Mapping[str, Any], fixing: bool) -> dict[str, Any]:
    """The two fields of a request that hold the options of `check`, or those of `fix`."""
    if not fixing:
        return {"options": make_options(**given)}
    rest = {name: value for name, value in given.items() if value is not None}
    if wrong := [name for name in CHECK_ONLY if name in rest]:
        raise OpdiffError(f"{wrong[0]}: only `check` has this option.")
    rest |= opset_settings(rest.get("opset"), rest.get("raise_opset"))
    own = {name: rest.pop(name, None) for name in FixOptions.model_fields}
    options = make_options(**{"remedies": False, **rest})
    return {"options": options, "fix": make_fix_options(**own)}
