"""What people have of a model, for the demo's detector: its config, an archive and photographs."""

import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from opdiff.program.images.pixels import paint

_CONFIG = """\
arch: YOLO
Preprocess:
- {type: Resize, target_size: [96, 128], keep_ratio: false}
- {type: NormalizeImage, is_scale: true, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
- {type: Permute}
"""
_PHOTOGRAPHS = 12


def publish(model: Path, out: Path) -> None:
    (model / "infer_cfg.yml").write_text(_CONFIG)
    with tarfile.open(out / "detector_infer.tar", "w") as archive:
        archive.add(model, "detector_infer")
    (out / "photos").mkdir(exist_ok=True)
    for number in range(_PHOTOGRAPHS):
        levels = paint(np.random.default_rng(number), 240, 320).clip(0, 255).astype(np.uint8)
        Image.fromarray(levels).save(out / "photos" / f"{number:02}.jpg")
