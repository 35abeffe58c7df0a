"""Jobs that make fragments, and that stitch them into one file.

A fragment is an ONNX graph for one op's cut. opdiff's own code shapes these results, so their keys
cover its build.
"""

import msgspec

from opdiff.jobs.export import Conversion, Export, ExportCut
from opdiff.jobs.infer_onnx import OnnxJob
from opdiff.jobs.infer_paddle import Differences
from opdiff.jobs.job import WITH_ONNX_IR, Job, Result
from opdiff.jobs.load import Weight
from opdiff.judge.agreement import Tally
from opdiff.judge.measure import Difference
from opdiff.program.cut import Port
from opdiff.program.draws import DrawPort
from opdiff.program.model import Type
from opdiff.targets import CPU, Target

# The modules of onnx_writer/passes, in the order in which they are applied.
PASSES = ("int8", "float16", "clean", "fold", "fuse", "subnormals", "quantise")
# These follow, and are never left out.
FINAL_PASSES = ("draws", "seeds")
# These come last, and only for a target that names them.
TARGET_PASSES = (
    "opencv",
    "openvino_draws",
)
# These make the file smaller or faster, and merge the nodes of different ops.
OPTIMISING_PASSES = ("fold", "fuse", "subnormals")


class _FragmentJob(Job[Export], frozen=True):
    RESULT, COUNTED_AS, LIBRARIES, OWN_CODE = Export, "export", ("onnx",), True


class Lower(_FragmentJob, frozen=True):
    """Lower a cut. ``constants`` gives some of its inputs a stored value for good.

    ``index`` picks one of the op's lowerings, the plainest first. Past the last one, the result is
    a failure of the kind ``unsupported``. The opset is raised where a lowering needs that.
    """

    KIND = "lower"

    text: str
    constants: dict[str, str]
    opset: int
    targets: tuple[Target, ...] = (CPU,)
    index: int = 0
    signed_zeros: bool = False  # Whether a later op tells -0.0 from 0.0.

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(self.constants.values())


class Fold(_FragmentJob, frozen=True):
    """A graph whose outputs are these stored values."""

    KIND = "fold"

    outputs: dict[str, str]
    opset: int

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(self.outputs.values())


class Adapt(Conversion, frozen=True):
    """Export a cut with paddle2onnx, with a step before or after.

    ``decomposed`` replaces its ops by Paddle's primitives, ``conformed`` gives its outputs their
    declared types, and ``opset`` is one to convert the export to.
    """

    KIND, GROUP = "adapt", "converter"
    OWN_CODE = True

    export: ExportCut
    decomposed: bool = False
    conformed: bool = False
    opset: int | None = None

    @property
    def values(self) -> tuple[str, ...]:
        return self.export.values


class ToFloat16(_FragmentJob, frozen=True):
    """A fragment in float16. A ``simulated`` one stays in float32, and rounds every value."""

    KIND, GROUP = "to float16", WITH_ONNX_IR

    export: str
    holds_weights: bool
    simulated: bool

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.export,)


class Fragment(msgspec.Struct, frozen=True):
    """The stored graph that stands for an op, and the leaves at its inputs and outputs.

    ``float16`` marks it for the pass of that name.
    """

    op: int
    export: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    float16: bool = False


class Quantiser(msgspec.Struct, frozen=True):
    """An op that rounds the leaf ``source`` to 8 bits, no lower than the level ``lowest``.

    ``scale`` is the key of the largest magnitude. If the source is constant, ``weight`` is that of
    the op's result, whose own magnitudes along ``axis`` may be the scale. A ``symmetric`` one is
    written as int8 with a zero point of 0.
    """

    op: int
    source: int
    scale: str | None
    axis: int
    lowest: int = -127
    weight: str | None = None
    symmetric: bool = False


class Levels(msgspec.Struct, frozen=True):
    """The tensor of this name stands for a leaf, whose value is ``(it - zero) * step``."""

    name: str
    leaf: int
    step: float
    zero: int
    dtype: str


class Weighted(msgspec.Struct, frozen=True):
    """An op's float32 weight of ``size`` bytes. If it ``calibrates``, it can run on integers.

    ``products_per_value`` is the op's work for each value that it reads or writes.
    """

    op: int
    size: int
    calibrates: bool
    corrects_bias: bool
    products_per_value: float


class Int8(msgspec.Struct, frozen=True):
    """The ops whose ``weights`` to quantise, and those of them whose ``activations`` too.

    ``calibration`` has the keys of the inputs of some samples, which set the ranges and correct the
    biases. If ``symmetric``, every quantiser is int8 with a zero point of 0.
    """

    weights: tuple[int, ...]
    symmetric: bool
    activations: tuple[int, ...] = ()
    calibration: tuple[dict[str, str], ...] = ()


class Stitched(Export, frozen=True):
    """``names`` pairs leaves of the main block with their names in the file.

    ``flushed`` counts the subnormal weights that were set to zero.
    """

    names: list[tuple[int, str]] = []
    levels: list[Levels] = []
    weighted: list[Weighted] = []
    flushed: int = 0


class Prepared(Result, frozen=True):
    pass


class PrepareStitching(Job[Prepared], frozen=True):
    """Have a child import onnx-ir, which takes longer than to stitch a small network.

    The key covers the ``model``'s digest, so that a model with stored results is spared this.
    """

    KIND, RESULT = "prepare stitching", Prepared
    OWN_CODE, GROUP, STORES_FAILURES = True, WITH_ONNX_IR, False
    whole = True

    model: str


class Stitch(Job[Stitched], frozen=True):
    """Join fragments into a model that passes ONNX's checker.

    ``types`` replace declared ones. ``inputs`` and ``outputs`` name the model's, in order, and
    ``axes`` their dynamic axes. With ``ranked``, a loop declares the rank of its state. With
    ``stores_all``, every constant is folded, however large. Only the named ``passes`` are applied,
    and the model is valid without any. With ``paddles_draws``, the ``draw_ports`` become inputs and
    outputs.
    """

    KIND, RESULT, COUNTED_AS = "stitch", Stitched, "export"
    UNKEYED, OWN_CODE, GROUP = ("weights_file",), True, WITH_ONNX_IR
    LIBRARIES = "onnx", "onnxruntime"  # The runtime computes folded constants, and calibrates.
    whole = True

    program: str
    weights_file: str | None
    weights: dict[str, Weight]
    fragments: tuple[Fragment, ...]
    types: tuple[tuple[int, Type], ...]
    outputs: tuple[str, ...]
    opset: int
    metadata: dict[str, str]
    inline_bytes: int
    quantisers: tuple[Quantiser, ...]
    ranked: bool
    passes: tuple[str, ...] = PASSES
    stores_all: bool = False
    draw_ports: tuple[DrawPort, ...] = ()
    paddles_draws: bool = False
    int8: Int8 | None = None
    inputs: tuple[str, ...] = ()
    axes: dict[str, dict[int, str]] = {}

    @property
    def values(self) -> tuple[str, ...]:
        samples = self.int8.calibration if self.int8 else ()
        stored = (key for q in self.quantisers for key in (q.scale, q.weight) if key)
        return *stored, *(key for sample in samples for key in sample.values())

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.program, *dict.fromkeys(fragment.export for fragment in self.fragments))


class Renamed(Result, frozen=True):
    objects: list[str]
    holds_weights: bool


class RenameData(Job[Renamed], frozen=True):
    """Have a stored model look for its external data under another file name."""

    KIND, RESULT, AREA = "rename data", Renamed, None
    whole = True

    export: tuple[str, str]
    name: str

    @property
    def objects(self) -> tuple[str, ...]:
        return self.export[:1]


class Shares(Result, frozen=True):
    """For each output, the share of it that differs from Paddle's."""

    elements: dict[str, float]
    rows: dict[str, float]


class CountDiffering(OnnxJob[Shares], frozen=True):
    """Count the elements that differ, and for a table of results the rows, in any order."""

    KIND, RESULT, OWN_CODE = "count differing", Shares, True

    tolerance: float


class MeasureWithSlack(OnnxJob[Differences], frozen=True):
    """Compare a run with Paddle's values, with an output's ``slack`` taken off each difference."""

    KIND, RESULT, OWN_CODE = "measure with slack", Differences, True

    slack: dict[str, float]


class Tallies(Result, frozen=True):
    outputs: dict[str, Tally]


class TakeTallies(OnnxJob[Tallies], frozen=True):
    """Compare a run of reduced precision with Paddle's values, which the result may reveal.

    An output's ``slack`` is taken off each element's difference first.
    """

    KIND, RESULT, OWN_CODE, AREA = "take tallies", Tallies, True, "private"

    tolerance: float
    slack: dict[str, float]


class Steps(Result, frozen=True):
    """For each quantiser, the most steps by which it is off, and the share of it that is."""

    distances: list[int]
    shares: list[float]
    differences: dict[str, Difference]


class CountSteps(OnnxJob[Steps], frozen=True):
    """Run a file with Paddle's value, given by its key, passed on from each quantiser."""

    KIND, RESULT, OWN_CODE = "count steps", Steps, True

    levels: tuple[tuple[Levels, str], ...]

    @property
    def values(self) -> tuple[str, ...]:
        return (*super().values, *(key for _, key in self.levels))
