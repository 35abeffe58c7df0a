"""The demo's files: its models, and for the detector a config, an archive and photographs."""

import contextlib
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from opdiff.program.images.pixels import paint
from opdiff.report.files import copy_files, require_own

_CONFIG = """\
arch: YOLO
Preprocess:
- {type: Resize, target_size: [96, 128], keep_ratio: false}
- {type: NormalizeImage, is_scale: true, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
- {type: Permute}
"""
_PHOTOGRAPHS = 12


def publish(built: Path, out: Path) -> None:
    """Add to the models in ``built``, and copy it all to ``out`` if that destroys nothing.

    These files carry no mark of opdiff's, but every demo writes the same ones.
    """
    detector = built / "models" / "leaky_detector"
    (detector / "infer_cfg.yml").write_bytes(_CONFIG.encode())
    with tarfile.open(built / "detector_infer.tar", "w") as archive:
        archive.add(detector, "detector_infer")
    (built / "photos").mkdir()
    for number in range(_PHOTOGRAPHS):
        levels = paint(np.random.default_rng(number), 240, 320).clip(0, 255).astype(np.uint8)
        Image.fromarray(levels).save(built / "photos" / f"{number:02}.jpg")
    copies = {out / file.relative_to(built): file for file in built.rglob("*") if file.is_file()}
    require_own(*(p for p in copies if p.is_file() and _content(p) != _content(copies[p])))
    for path, file in copies.items():
        copy_files({path: file})


def _content(path: Path) -> object:
    """That of an archive leaves out its dates and owners."""
    if path.suffix != ".tar":
        return path.read_bytes()
    with contextlib.suppress(tarfile.TarError), tarfile.open(path) as archive:
        return {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
    return None
