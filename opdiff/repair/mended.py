"""What came of a repair."""

from dataclasses import dataclass, field

from opdiff.probe.prober import Prober
from opdiff.probe.screening import Comparison
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.report.schema import FixStatus, KeptWide, Repair, Unmended


@dataclass(frozen=True, eq=False)
class Mended:
    """There is a ``whole`` only if it is proved. ``ends`` are its runs on the prober's samples."""

    prober: Prober
    status: FixStatus = "inconclusive"
    message: str = ""
    opset_reason: str = ""
    whole: Whole | None = None
    screened: list[Comparison] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    unmended: list[Unmended] = field(default_factory=list)
    ends: list[Outcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    float16_ops: int = 0
    float32_ops: list[KeptWide] = field(default_factory=list)
