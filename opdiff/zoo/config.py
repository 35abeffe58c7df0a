"""A zoo's YAML config: its schema, and reading it with errors that name the key."""

import zoneinfo
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

from cronsim import CronSim, CronSimError
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from opdiff.errors import OpdiffError
from opdiff.options import (
    FixOptions,
    Opset,
    Options,
    Provider,
    describe,
    parse_age,
    parse_size,
    suggest,
)
from opdiff.program.yaml_text import parse_yaml


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _seconds(value: Any) -> Any:
    return parse_age(value) if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, value: Any) -> Any:
        """A key with nothing after it is as good as none."""
        if not isinstance(value, dict):
            return value
        return {k: v for k, v in value.items() if v is not None or k not in cls.model_fields}


class Matrix(Section):
    opset: Annotated[list[Opset], BeforeValidator(_listed)] = []
    provider: Annotated[list[Provider], BeforeValidator(_listed)] = []


class Accepted(Section):
    """A known fault. Patterns are shell-style, and what is left out matches anything."""

    op: Text
    reason: Text
    model: Text = "*"
    kind: Text = "*"
    layer: str = "*"
    attributes: dict[str, Any] = {}


class Defaults(Options, FixOptions, Section):
    """Any option of `check` or `fix` may be set here."""

    model_config = Section.model_config

    inputs: Annotated[list[Text], BeforeValidator(_listed)] = []
    fix: bool | None = None


class Entry(Defaults):
    """A model, or a glob of models, with its own options."""

    path: Text
    name: Text | None = None
    onnx: Text | None = None
    matrix: Matrix | None = None
    accept: list[Accepted] = []

    @model_validator(mode="after")
    def _has_one_export(self) -> Self:
        if self.fix and self.onnx:
            raise ValueError("`fix` writes a new file, and `onnx` checks an old one; give only one")
        return self


class Schedule(Section):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        try:
            CronSim(cron, datetime(2000, 1, 1))
        except CronSimError as error:
            raise ValueError(f"{cron!r} is not a cron line such as '0 2 * * *' ({error})") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, zone: str) -> str:
        known = zoneinfo.available_timezones()
        if zone not in known:
            raise ValueError(f"{zone!r} is not an IANA time zone.{suggest(zone, known)}")
        return zone


class Share(Section):
    weights: bool = True
    values: bool = False


class Config(Section):
    models: list[Entry] = Field(min_length=1)
    name: Text | None = None
    defaults: Defaults = Defaults()
    matrix: Matrix = Matrix()
    accept: list[Accepted] = []
    fix: bool = False
    remote: Text | None = None
    remote_options: dict[str, str | int | bool] = {}
    require_remote: bool = False
    share: Share = Share()
    max_store: Annotated[int, Field(ge=0), BeforeValidator(parse_size)] | None = None
    deadline: Annotated[float, Field(gt=0, le=10**9), BeforeValidator(_seconds)] | None = None
    schedule: Schedule = Schedule()
    workers: Annotated[int, Field(ge=1)] | None = None
    dask: Text | None = None

    @field_validator("remote", mode="before")
    @classmethod
    def _false_is_none(cls, remote: Any) -> Any:
        return "none" if remote is False else remote


_SECTIONS: dict[object, type[BaseModel]] = {
    "models": Entry, "defaults": Defaults, "matrix": Matrix, "accept": Accepted,
    "schedule": Schedule, "share": Share,
}  # fmt: skip


def _keys_at(location: tuple[str | int, ...]) -> list[str]:
    section = next((part for part in reversed(location[:-1]) if isinstance(part, str)), None)
    return list(_SECTIONS.get(section, Config).model_fields)


def parse_config(content: bytes, source: object) -> Config:
    raw = parse_yaml(content, source)
    if not isinstance(raw, dict):
        raise OpdiffError(f"{source} is not a zoo's config. It needs at least a list of `models`.")
    try:
        return Config.model_validate(raw)
    except ValidationError as error:
        raise OpdiffError(f"{source} has mistakes:\n{describe(error, _keys_at)}") from None


def read_config(path: Path) -> Config:
    try:
        return parse_config(path.read_bytes(), path)
    except OSError as error:
        raise OpdiffError(f"Cannot read the config {path}: {error.strerror}.") from None
