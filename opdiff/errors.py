"""The errors that opdiff raises on purpose."""

from opdiff.urls import without_credentials


class OpdiffError(Exception):
    """Bad usage, input or environment. The message names the cause and the next step."""

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message))


class StoreError(OpdiffError):
    """The store cannot be used: it is full, read-only, or of a newer format."""


class MachineError(OpdiffError):
    """The machine failed before anything could be measured. Nothing is known about the export."""


class LostError(Exception):
    """Stored content is missing or damaged. The engine recomputes it."""
