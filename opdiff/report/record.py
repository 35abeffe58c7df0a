"""What every report has in common: its format version, its run, and how it is read."""

import json
import uuid
from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from opdiff.errors import OpdiffError

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class OpName(Record):
    id: int
    op: str
    occurrence: int


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


class Run(Record):
    """When a report was made. Under Prefect, a sweep's ``id`` is that of its flow run."""

    id: str
    started: str
    ended: str | None = None

    @classmethod
    def start(cls, run_id: str | None = None) -> Self:
        return cls(id=run_id or str(uuid.uuid4()), started=_now())

    def ending(self) -> Self:
        return self.model_copy(update={"ended": _now()})

    def __str__(self) -> str:
        return f"Run {self.id}, from {self.started}" + (f" to {self.ended}" if self.ended else "")


class Document(Record):
    """A record that is a file of its own, with a format version."""

    format: int = FORMAT
    run: Run | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            raw = json.loads(path.read_bytes())
            if raw["format"] > FORMAT:
                raise OpdiffError(
                    f"{path} has format {raw['format']}, and this opdiff reads up to {FORMAT}. "
                    "Upgrade opdiff."
                )
            return cls.model_validate(raw)
        except OSError as error:
            raise OpdiffError(
                f"Cannot read {path}: {error.strerror}. Give the --out folder of an earlier run."
            ) from None
        except (ValueError, KeyError, TypeError, RecursionError, ValidationError):
            raise OpdiffError(f"{path} is damaged, or not opdiff's. Run the check again.") from None
