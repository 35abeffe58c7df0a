"""Programs as Paddle 1.8 to 2.4 saved them: python legacy_models.py OUT [NAME ...]"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
from paddle.base.proto import framework_pb2
from saving import count, main, noise, static, weight

IMAGE, X = noise(2, 3, 8, 8), noise(2, 6)
LEFT_OUT = {"prelu": "data_format", "batch_norm": "is_test"}
FIRST_RESULTS = {"conv2d": "Output", "cross_entropy": "Y", "anchor_generator": "Anchors"}
FURTHER_RESULTS = {
    "Variances": ("anchor_generator",),
    "XShape": ("flatten2", "reshape2", "squeeze2", "transpose2"),
    "Indices": ("top_k",),
}


def old(kind, result="Out", dtype="float32", **arguments):
    """Append an op, whose inputs have capitals, and give one of its results."""
    block = paddle.static.default_main_program().current_block()
    slots = [FIRST_RESULTS.get(kind, "Out")]
    slots += [slot for slot, kinds in FURTHER_RESULTS.items() if kind in kinds]
    outputs = {
        slot: block.create_var(name=paddle.utils.unique_name.generate(f"{kind}.tmp"), dtype=dtype)
        for slot in slots
    }
    inputs = {name: arguments.pop(name) for name in list(arguments) if name[0].isupper()}
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=arguments)
    return outputs.get(result, outputs[slots[0]])


def sizes(x, **bounds):
    return old("slice", dtype="int32", Input=old("shape", Input=x), axes=[0], **bounds)


def features(image):
    h = old("conv2d", Input=image, Filter=weight(4, 3, 3, 3), paddings=[1, 1])
    h = old("elementwise_add", X=h, Y=weight(4), axis=1)
    return old("prelu", X=h, Alpha=weight(4, seed=2), mode="channel")


@static({"image": [0, 2, 3]}, legacy=True, image=IMAGE)
def segmenter(image):
    h = old("nearest_interp", X=features(image), scale=2.0, interp_method="nearest")
    size = sizes(image, starts=[2], ends=[4])
    h = old("bilinear_interp", X=h, OutSize=size, align_corners=False)
    return [old("sigmoid", X=h), old("reduce_mean", X=h, dim=[0], reduce_all=True)]


@static({"image": [0]}, legacy=True, image=IMAGE)
def classifier(image):
    h = old("mul", X=old("flatten2", X=features(image)), Y=weight(256, 5))
    return old("top_k", "Indices", X=old("softmax", X=h), k=2)


@static({"image": [0]}, legacy=True, image=IMAGE, later={"image": IMAGE * 0})
def detector(image):
    h = old("conv2d", Input=image, Filter=weight(6, 3, 4, 4), strides=[4, 4])
    h = old("reshape2", X=old("transpose2", X=h, axis=[0, 2, 3, 1]), shape=[0, -1, 6])
    corners, scores = paddle.split(old("sigmoid", X=h), [2, 4], axis=2)
    boxes = paddle.concat([corners, corners + 0.5], axis=2)
    return old(
        "multiclass_nms", BBoxes=boxes, Scores=old("transpose", X=scores, axis=[0, 2, 1]),
        score_threshold=0.6, nms_top_k=10, keep_top_k=5,
    )  # fmt: skip


@static({"image": [0, 2, 3]}, legacy=True, image=IMAGE)
def anchors(image):
    return old(
        "anchor_generator", Input=image, anchor_sizes=[32.0, 48.0], aspect_ratios=[0.5, 1.0, 3.0],
        variances=[0.1, 0.1, 0.2, 0.2], stride=[16.0, 8.0],
    )  # fmt: skip


@static({"ids": [0, 1]}, legacy=True, ids=np.arange(6).reshape(2, 3, 1))
def encoder(ids):
    h = old("lookup_table", W=weight(9, 4), Ids=ids, padding_idx=0)
    h = old("matmul", X=old("matmul", X=h, Y=h, transpose_Y=True, alpha=0.5), Y=h)
    first = old("squeeze2", X=old("slice", Input=h, axes=[1], starts=[0], ends=[1]), axes=[1])
    ones = old("fill_constant_batch_size_like", Input=h, shape=[-1, 1], value=1.0)
    batch = sizes(h, starts=[0], ends=[1], decrease_axis=[0])
    shape = [batch, paddle.full([1], 4, "int32")]
    halves = old("fill_constant", ShapeTensorList=shape, shape=[-1, 4], value=0.5)
    return first * old("expand", X=ones, expand_times=[1, 4]) + halves


@static({"x": [0]}, legacy=True, x=X)
def control_flow(x):
    slopes = weight(6)

    def step(k, h):
        h = old("prelu", X=h, Alpha=slopes, mode="channel")
        return k + 1, old("reshape", X=h, shape=[-1, 6])

    _, h = paddle.static.nn.while_loop(lambda k, h: k < count(3), step, [count(0), x * 2])
    total = old("reduce_sum", X=h, dim=[0], reduce_all=True)
    with mock.patch("paddle.logical_not", lambda x: old("logical_not", dtype="bool", X=x)):
        return paddle.static.nn.cond(total > 0, lambda: old("flatten2", X=h) + total, lambda: h[:1])


@static({"x": [0]}, legacy=True, x=X)
def whole_max(x):
    return old("reduce_max", X=x * weight(6), dim=[0], reduce_all=True)


@static(legacy=True, x=X)
def two_outputs(x):
    return [old("tanh", X=x * weight(6)), old("sigmoid", X=x)]


@static({"x": [0]}, legacy=True, x=X)
def noisy(x):
    h = old("prelu", X=x * weight(6), Alpha=weight(1), mode="all")
    h = h + old("gaussian_random", shape=[6], std=0.75)
    return [h, old("tanh", X=x * old("uniform_random", shape=[6]))]


@static(legacy=True, x=X, label=np.int64([[1], [0]]))
def untranslatable(x, label):
    return old("cross_entropy", X=old("softmax", X=x), Label=label)


@static(legacy=True, image=IMAGE)
def training_mode(image):
    return paddle.static.nn.batch_norm(image)


@static(legacy=True, x=X)
def loose_weights(x):
    return old("prelu", X=x * weight(6), Alpha=weight(1), mode="all")


def age(file):
    """Leave out some attributes, and declare each scalar with one axis."""
    program = framework_pb2.ProgramDesc.FromString(file.read_bytes())
    for block in program.blocks:
        for op in block.ops:
            for attribute in [a for a in op.attrs if a.name == LEFT_OUT.get(op.type)]:
                op.attrs.remove(attribute)
        for declared in (v.type for v in block.vars if v.type.HasField("dense_tensor")):
            if not declared.dense_tensor.tensor.dims:
                declared.dense_tensor.tensor.dims.append(1)
    file.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
    for file in Path(sys.argv[1]).glob("*/inference.pdmodel"):
        age(file)
