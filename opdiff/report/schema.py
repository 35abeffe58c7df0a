"""The report of one check. docs/reports.md describes the fields."""

from typing import Any, Literal

from opdiff.jobs.failure import FaultKind
from opdiff.judge.scales import Kind
from opdiff.report.record import Document, Record
from opdiff.report.record import OpName as OpName
from opdiff.report.summary_schema import FileSummary
from opdiff.report.target_schema import Suitability, WayOut

Verdict = Literal["match", "mismatch", "export_failure", "runtime_failure", "inconclusive"]
CulpritKind = Literal[FaultKind, "mismatch", "context", "shape"]
WarningKind = Literal[
    "approximation", "cosmetic", "amplified", "shape", "misread", "trips", "converter", "synthetic"
]
Cause = Literal["uninitialised_memory", "ignored_operand", "wrong_distribution", "float16_overflow"]
# What a rule can find of an op, and what else an op can be in a report.
FindingStatus = Literal[
    "passed",
    "warning",
    "culprit",
    "holds_culprit",
    "beside_culprit",
    "unchecked",
    "not_executed",
    "idle",
]
Status = Literal[FindingStatus, "constant", "plumbing", "tapped", "skipped"]
Component = Literal[
    "paddle_shape",
    "converter",
    "optimizer",
    "float16",
    "runtime_optimizer",
    "provider",
    "onnx_file",
]
Side = Literal["paddle", "onnx", "export"]
FixStatus = Literal["proved", "unmendable", "inconclusive"]
EXIT_CODES = {"match": 0, "proved": 0, "inconclusive": 3}


class Notice(OpName):
    """A difference that is not a fault."""

    kind: WarningKind
    message: str


class Operand(Record):
    type: str
    producer: int | None = None
    source: str = ""


class Remedy(Record):
    """A change that was tried on the op and on the whole model, and passed."""

    change: str
    command: str
    complete: bool


class Element(Record):
    index: list[int]
    paddle: str
    onnx: str


class Culprit(OpName):
    kind: CulpritKind
    reaches_output: bool | None = None
    message: str = ""
    note: str = ""
    layer: str = ""
    block: list[str] = []
    attributes: dict[str, Any] = {}
    operands: list[Operand] = []
    results: list[str] = []
    error: float | None = None
    signal: str | None = None
    sample: int | None = None
    iteration: list[int] = []
    trips: dict[str, int] | None = None
    subgraph: list[int] = []
    onnx_nodes: list[str] = []
    constants_baked: bool = False
    component: Component | None = None
    cause: Cause | None = None
    converter_warnings: list[str] = []
    output_share: float | None = None
    remedy: Remedy | None = None
    behaves_as: str | None = None
    histogram: list[int] = []
    worst_elements: list[Element] = []


class OpResult(OpName):
    status: Status
    local_error: float | None = None
    accumulated_error: float | None = None
    reason: str = ""
    layer: str = ""
    block: list[str] = []
    results: list[str] = []
    producers: list[int] = []
    consumers: list[int] = []
    role: Literal["root", "victim"] | None = None


class Root(Record):
    """A source of divergence, and the ops that diverge downstream of it."""

    id: int
    victims: list[int]


class Counts(Record):
    checked: int = 0
    unchecked: int = 0
    constants: int = 0
    plumbing: int = 0
    not_executed: int = 0
    skipped: int = 0
    idle: int = 0
    exports_run: int = 0
    exports_cached: int = 0
    probes_run: int = 0
    probes_cached: int = 0
    model_exports_run: int = 0
    model_probes_run: int = 0
    paddle_ops_run: int = 0


class Array(Record):
    dtype: str
    shape: list[int]
    digest: str


class Input(Record):
    source: str
    arrays: dict[str, Array]


class Axis(Record):
    """A dynamic axis of an input, and the one size at which it was tried."""

    input: str
    axis: int
    size: int


class Output(Record):
    name: str
    sample: int
    agrees: bool
    error: float | None
    message: str = ""


class SampleEffect(Record):
    """``map`` has rows of digits that say where an image-shaped output differs; 4 is most.

    ``largest`` is the largest absolute difference, where all differences are finite floats.
    """

    source: str
    message: str
    map: list[str] = []
    largest: float | None = None


class Effect(Record):
    """What the differences at one output mean, over all samples."""

    output: str
    kind: Kind
    message: str
    total: int
    changed: int
    extra: int
    samples: int
    samples_differing: int
    worst: list[SampleEffect] = []


class Images(Record):
    """How images were prepared. Without a ``config`` the steps are opdiff's default."""

    config: str | None
    steps: list[str]
    not_understood: list[str] = []


class Screening(Record):
    """Ops were probed on ``probed`` of the ``samples``, and outputs compared on ``compared``."""

    samples: int
    compared: int
    probed: int


class Confirmation(Record):
    """Whether the outputs agree once Paddle's values are put in at the culprits."""

    outputs_agree: bool | None
    message: str


class Search(Record):
    strategy: str
    taps: list[int] = []
    errors: list[int] = []
    excluded: list[int] = []


class Matching(Record):
    """How much of the Paddle model was found in a given ONNX file."""

    ops: int
    by_name: int
    by_value: int
    merged: int


class Instability(OpName):
    side: Side
    error: float | None = None
    random: bool = False
    affects: list[int] = []


class Rerun(Record):
    reason: str
    exports: int = 0
    probes: int = 0
    ops: list[int] = []


class ModelInfo(Record):
    """``source`` is the archive or URL that it came from."""

    path: str
    format: str
    digest: str
    source: str | None = None


class ExportInfo(Record):
    opset_requested: int
    opset: int
    optimize: str
    fp16: bool
    onnx: str | None = None
    failure: str | None = None
    optimized: bool | None = None


class RuntimeInfo(Record):
    provider: str
    providers_used: list[str]
    device: str
    tf32: bool
    failure: str | None = None


class Repair(OpName):
    """What stands for an op in the mended file. ``problem`` is what was wrong before."""

    by: str
    layer: str = ""
    problem: str = ""
    error_before: float | None = None
    error_after: float | None = None


class Tried(Record):
    by: str
    problem: str


class Unmended(OpName):
    """An op for which no candidate passes."""

    layer: str = ""
    tried: list[Tried]


class Limit(OpName):
    """An op of a proved file that is wrong on a ``case``: a synthetic one, or a dropped sample."""

    layer: str = ""
    case: str
    problem: str


class KeptWide(OpName):
    """An op that stays in float32 in a file of mixed precision."""

    layer: str = ""
    reason: str


class Precision(Record):
    """What --fp16 or --int8 came to. ``ops`` are reduced; ``calibrated_ops`` have int8 activations.

    ``agreement`` is the lowest share that agrees with Paddle, of all that the ``measures`` count
    on so many ``samples``. If ``held_out``, calibration saw none of those. Calibration
    also corrects biases, so there may be ``calibration_samples`` without ``calibrated_ops``.
    """

    dtype: Literal["float16", "int8"]
    ops: int = 0
    agreement: float | None = None
    measures: list[str] = []
    samples: int = 0
    given_samples: int = 0
    calibrated_ops: int = 0
    calibration_samples: int = 0
    held_out: bool = False
    weights_only: str = ""


class Tolerances(Record):
    """The errors that passed without a referee: of outputs, of ops, and of some types of op."""

    outputs: float
    ops: float
    op_types: dict[str, float] = {}


class Fix(Record):
    """What `opdiff fix` made of the model. ``outputs`` are the file's, on ``samples``."""

    status: FixStatus
    message: str = ""
    files: list[str] = []
    opset: int
    opset_reason: str = ""
    summary: FileSummary | None = None
    samples: list[Input] = []
    unvaried_axes: list[Axis] = []
    outputs: list[Output] = []
    notes: list[str] = []
    effects: list[Effect] = []
    screening: Screening | None = None
    limits: list[Limit] = []
    runtime: str = ""
    loosened_tolerance: Tolerances | None = None
    precision: Precision | None = None
    float16_ops: int = 0
    float32_ops: list[KeptWide] = []
    targets: list[Suitability] = []
    ways_out: list[WayOut] = []
    no_converter: str = ""


class Report(Document):
    """The content of report.json. The verdict is about paddle2onnx's export, also after `fix`."""

    verdict: Verdict
    summary: str
    culprits: list[Culprit]
    warnings: list[Notice]
    counts: Counts
    model: ModelInfo
    inputs: list[Input]
    export: ExportInfo
    runtime: RuntimeInfo
    versions: dict[str, str]
    options: dict[str, Any]
    unvaried_axes: list[Axis] = []
    outputs: list[Output] = []
    effects: list[Effect] = []
    images: Images | None = None
    screening: Screening | None = None
    proof: Confirmation | None = None
    roots: list[Root] = []
    search: Search | None = None
    matching: Matching | None = None
    instability: list[Instability] = []
    reruns: list[Rerun] = []
    timeouts: list[str] = []
    notes: list[str] = []
    repairs: list[Repair] = []
    unmended: list[Unmended] = []
    fix: Fix | None = None
    fix_command: str | None = None
    ops: list[OpResult]

    @property
    def exit_code(self) -> int:
        """0 if the export is right, 1 if not, 3 if that is not known. After `fix`, of its file."""
        return EXIT_CODES.get(self.fix.status if self.fix else self.verdict, 1)
