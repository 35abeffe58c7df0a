"""The cases for which `fix` writes no file although their lowering does not decline, and why."""

_LOD = "It needs LoD offsets."
_EMPTY = "Its result is always empty, which proves nothing."
_PREFIXES = {
    "arange: wrong way": _EMPTY,
    "empty_like: no elements": _EMPTY,
    "empty: of pairs": _EMPTY,
    "distribute_fpn_proposals: empty levels": _EMPTY,
    "multiclass_nms3: none kept": _EMPTY,
    "multiclass_nms3: none of a class": _EMPTY,
    "shape64: 0-d": _EMPTY,
    "slice: out of range": _EMPTY,
    "slice: an empty range": _EMPTY,
    "strided_slice: backwards to -1": _EMPTY,
    "multiclass_nms3: concave, 32 sides": "On one added sample it keeps other boxes than Paddle.",
    "unique_consecutive: values": "With NaN in the input, Paddle keeps one more element.",
    "generate_proposals: thin pixels": "On one added sample it keeps other boxes than Paddle.",
    "gammaincc: at 0": "On one added sample NaN stands in other places than in Paddle.",
    "lstsq: tall": "For a batch of one, Paddle drops the batch axis.",
    "distribute_fpn_proposals: by LoD": _LOD,
    "roi_align: one image by LoD": _LOD,
    "roi_align: by LoD": _LOD,
    "box_clip: one image": _LOD,
    "box_clip: by LoD": _LOD,
    "overlap_add: overlap_add of complex64": "Paddle declares its complex result as real.",
}


def refusal(name):
    return next((why for prefix, why in _PREFIXES.items() if name.startswith(prefix)), None)
