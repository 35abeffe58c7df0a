"""Models that take images: python image_models.py DIR."""

import sys
from pathlib import Path

import paddle
from paddle import nn
from paddle.static import InputSpec
from photographs import DETECTOR, SEGMENTER

IMAGE = InputSpec([None, 3, None, None], "float32", "image")


class Segmenter(nn.Layer):
    """paddle2onnx drops `approximate`, which is felt only in bright images."""

    def forward(self, image):
        bright = nn.functional.relu(image.mean(axis=1, keepdim=True)) * 3
        scores = nn.functional.gelu(bright, approximate=True)
        return scores, ((scores * 300).astype("int32") % 2)[:, 0]


class Detector(nn.Layer):
    def forward(self, image, im_shape, scale_factor):
        scores = paddle.log(image.mean(axis=[2, 3]).reshape([-1, 1]).abs())
        far = paddle.sqrt(im_shape / scale_factor).tile([1, 3]).reshape([-1, 2])
        return paddle.concat([paddle.zeros_like(scores), scores, far * 0, far], axis=1)


def save(folder, layer, specs, name, config):
    paddle.jit.save(layer, str(folder / "inference"), specs)
    (folder / name).write_text(config, encoding="utf-8")


if __name__ == "__main__":
    top, pairs = (
        Path(sys.argv[1]),
        [InputSpec([None, 2], name=n) for n in ("im_shape", "scale_factor")],
    )
    save(top / "segmenter", Segmenter(), [IMAGE], "deploy.yaml", SEGMENTER)
    save(top / "detector", Detector(), [IMAGE, *pairs], "infer_cfg.yml", DETECTOR)
