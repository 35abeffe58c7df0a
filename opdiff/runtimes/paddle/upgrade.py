"""Upgrade a legacy program, so that Paddle's translation to PIR gives what the old executor does.

An op gets the attributes that it gained later, and its first version becomes today's ops. Nothing
here is trusted: probe/original.py compares the result with the original program.
After a change, raise the REVISION of Translate.
"""

from collections.abc import Callable, Iterator
from typing import Any

from paddle.base import core

_ARITHMETIC = ("add", "sub", "mul", "div", "max", "min", "mod", "floordiv", "pow")
_NMS_ATTRIBUTES = (
    "score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "nms_eta", "normalized",
    "background_label",
)  # fmt: skip


def ops_of(program: Any) -> Iterator[Any]:
    for block in map(program.block, range(program.num_blocks())):
        yield from map(block.op, range(block.op_size()))


class _OldOp:
    """An op to rewrite. Its results keep their variables, so that its readers need no change."""

    def __init__(self, block: Any, position: int) -> None:
        self.block, self.position, self.desc = block, position, block.op(position)
        self.type: str = self.desc.type()

    def __getitem__(self, attribute: str) -> Any:
        return self.desc.attr(attribute)

    def input(self, slot: str) -> list[str]:
        return list(self.desc.inputs().get(slot, ()))

    def variable(self, names: list[str]) -> Any:
        return self.block.find_var_recursive(names[0].encode())

    def shape(self, slot: str) -> list[int]:
        return list(self.variable(self.input(slot)).shape())

    def _new_variable(self, slot: str, like: list[str]) -> list[str]:
        name = f"upgraded_{self.block.id}_{self.position}.{slot}"
        variable = self.block.var(name.encode())
        variable.set_type(core.VarDesc.VarType.DENSE_TENSOR)
        variable.set_dtype(self.variable(like).dtype())
        return [name]

    def _fill(self, desc: Any, kind: str, arguments: dict[str, Any]) -> None:
        """Paddle spells inputs with capitals. A result that the op lacks gets a new variable."""
        desc.set_type(kind)
        for name, value in arguments.items():
            (desc.set_input if name[0].isupper() else desc._set_attr)(name, value)
        for slot in _RESULTS.get(kind, ("Out",)):
            if not desc.outputs().get(slot):
                desc.set_output(slot, self._new_variable(slot, desc.input_arg_names()))
        desc.check_attrs()

    def add(self, kind: str, **arguments: Any) -> list[str]:
        """Put a new op before this one, and give its first result."""
        desc = self.block._insert_op(self.position)
        self._fill(desc, kind, arguments)
        self.position += 1
        desc.infer_var_type(self.block)
        desc.infer_shape(self.block)
        return list(desc.output(_RESULTS.get(kind, ("Out",))[0]))

    def become(self, kind: str, /, *dropped: str, **arguments: Any) -> None:
        """Change the op's type. It keeps all inputs and attributes but the dropped ones."""
        for name in dropped:
            self.desc.remove_input(name)
            self.desc.remove_attr(name)
        self._fill(self.desc, kind, arguments)


_RESULTS = {
    **dict.fromkeys(
        ("flatten_contiguous_range", "reshape2", "transpose2", "unsqueeze2"), ("Out", "XShape")
    ),
    "multiclass_nms3": ("Out", "Index", "NmsRoisNum"),
    "generate_proposals_v2": ("RpnRois", "RpnRoiProbs", "RpnRoisNum"),
    "unfold": ("Y",),
}
_Rewrite = Callable[[_OldOp], None]
_REWRITES: dict[str, _Rewrite] = {
    "top_k": lambda op: op.become("top_k_v2"),
    "reshape": lambda op: op.become("reshape2"),
    "transpose": lambda op: op.become("transpose2"),
    "lod_reset": lambda op: op.become("assign", "Y"),
}


def _rewrites(*kinds: str) -> Callable[[_Rewrite], None]:
    return lambda rewrite: _REWRITES.update(dict.fromkeys(kinds, rewrite))


@_rewrites("flatten2")
def _flatten(op: _OldOp) -> None:
    axis, x = op["axis"], op.input("X")
    if axis in (0, len(op.shape("X"))):
        op.become("reshape2", "axis", shape=[-1, 1] if axis else [1, -1])
        return
    if axis > 1:
        x = op.add("flatten_contiguous_range", X=x, start_axis=0, stop_axis=axis - 1)
    op.become("flatten_contiguous_range", "axis", X=x, start_axis=1, stop_axis=-1)


@_rewrites("expand")
def _expand(op: _OldOp) -> None:
    op.desc.set_input("repeat_times_tensor", op.input("expand_times_tensor"))
    op.become(
        "tile", "expand_times", "ExpandTimes", "expand_times_tensor",
        repeat_times=op["expand_times"], RepeatTimes=op.input("ExpandTimes"),
    )  # fmt: skip


@_rewrites("crop")
def _crop(op: _OldOp) -> None:
    like = op.input("Y")
    op.become("crop_tensor", "Y", Shape=like and op.add("shape", Input=like))


@_rewrites("bilinear_interp", "nearest_interp")
def _interpolate(op: _OldOp) -> None:
    op.become(f"{op.type}_v2", "scale", scale=[op["scale"]] * 2 if op["scale"] > 0 else [])


@_rewrites("fill_constant")
def _fill_constant(op: _OldOp) -> None:
    """Paddle's translation stacks the sizes, but of those declared as [1], some are scalars now."""
    sizes = op.input("ShapeTensorList")
    if sizes[1:] and any(op.variable([size]).shape() for size in sizes):
        rows = [op.add("reshape2", X=[size], shape=[1])[0] for size in sizes]
        op.become(op.type, ShapeTensorList=rows)


@_rewrites("fc")
def _dense(op: _OldOp) -> None:
    x = op.add("mul", X=op.input("Input"), Y=op.input("W"), x_num_col_dims=op["in_num_col_dims"])
    if bias := op.input("Bias"):
        x = op.add("elementwise_add", X=x, Y=bias)
    op.become(op["activation_type"] or "assign", "Input", "W", "Bias", X=x)


@_rewrites("im2sequence")
def _patches(op: _OldOp) -> None:
    windows = {"kernel_sizes": op["kernels"], "strides": op["strides"], "dilations": [1, 1]}
    x = op.add("unfold", X=op.input("X"), paddings=op["paddings"], **windows)
    x = op.add("transpose2", X=x, axis=[0, 2, 1])
    op.become("flatten_contiguous_range", "Y", X=x, start_axis=0, stop_axis=1)


@_rewrites("multiclass_nms")
def _suppress(op: _OldOp) -> None:
    """Where it keeps no box, the first version gives [[-1]], and today's gives no rows."""
    attributes = {name: op[name] for name in _NMS_ATTRIBUTES}
    candidates = {slot: op.input(slot) for slot in ("BBoxes", "Scores")}
    rows = op.add("multiclass_nms3", **candidates, **attributes)
    op.variable(rows).set_shape([-1, 6])
    count = op.add("slice", Input=op.add("shape", Input=rows), axes=[0], starts=[0], ends=[1])
    width = op.add("scale", X=op.add("clip", X=count, min=0.0, max=1.0), scale=5.0, bias=1.0)
    height = op.add("clip", X=count, min=1.0, max=2.0**30)
    padded = op.add("pad", X=rows, paddings=[0, 1, 0, 0], pad_value=-1.0)
    op.variable(op.desc.output("Out")).set_shape([-1, -1])
    op.become(
        "slice", *candidates, Input=padded, EndsTensorList=height + width,
        axes=[0, 1], starts=[0, 0], ends=[-1, -1], infer_flags=[-1, -1],
    )  # fmt: skip


@_rewrites("generate_proposals")
def _propose(op: _OldOp) -> None:
    """The first version measures boxes at the image's own scale, which matters above one pixel."""
    if op["min_size"] <= 1:
        size = op.add("slice", Input=op.input("ImInfo"), axes=[1], starts=[0], ends=[2])
        op.become("generate_proposals_v2", "ImInfo", ImShape=size)


@_rewrites(*(f"reduce_{k}" for k in ("sum", "mean", "max", "min", "amax", "amin", "any", "all")))
def _reduce(op: _OldOp) -> None:
    """Paddle's translation ignores reduce_all. Today no axes mean all."""
    if op["reduce_all"] and 0 < len(op["dim"]) < len(op.shape("X")):
        op.become(op.type, dim=[])


@_rewrites(*(f"elementwise_{k}" for k in _ARITHMETIC))
def _broadcast(op: _OldOp) -> None:
    """Paddle's translation heeds the axis only to align Y, and never in pow."""
    (low, narrow), (high, _) = sorted((len(op.shape(slot)), slot) for slot in "XY")
    heeded = narrow == "Y" and op.type != "elementwise_pow"
    if not heeded and low and 0 <= op["axis"] < high - low:
        wider = op.add("unsqueeze2", X=op.input(narrow), axes=list(range(low, high - op["axis"])))
        op.become(op.type, axis=-1, **{narrow: wider})


def _upgrade_op(op: _OldOp) -> None:
    try:
        op.desc.check_attrs()  # The old executor fills in Paddle's defaults by the same call.
    except (ValueError, RuntimeError):
        return  # The translation accepts some attributes that the old executor refuses.
    # These choose a faster kernel, and would be translated to ops that nothing exports.
    for name in filter(op.desc.has_attr, ("use_mkldnn", "use_onednn")):
        op.desc._set_attr(name, False)
    if rewrite := _REWRITES.get(op.type):
        rewrite(op)


def upgrade(program: Any) -> None:
    """Change a ProgramDesc in place."""
    for block in map(program.block, range(program.num_blocks())):
        position = 0
        while position < block.op_size():
            _upgrade_op(op := _OldOp(block, position))
            position = op.position + 1
    program.flush()
