"""The errors that opdiff raises on purpose."""


class OpdiffError(Exception):
    """Bad usage, input or environment. The message names the cause and the next step."""


class StoreError(OpdiffError):
    """The store cannot be used: it is full, read-only, or of a newer format."""


class MachineError(OpdiffError):
    """The machine failed before anything could be measured. Nothing is known about the export."""


class LostError(Exception):
    """Stored content is missing or damaged. The engine recomputes it."""
