"""Configs in the forms that Paddle's toolkits save, and photographs to go with them."""

import numpy as np
from PIL import Image

from opdiff.program.images.pixels import paint

CLASSIFIER = """\
Global:
  model_name: PP-LCNet_x1_0
PreProcess:
  transform_ops:
  - ResizeImage:
      resize_short: 40
  - CropImage:
      size: 32
  - NormalizeImage:
      channel_num: 3
      mean: [0.485, 0.456, 0.406]
      order: ''
      scale: 0.00392156862745098
      std: [0.229, 0.224, 0.225]
  - ToCHWImage: null
PostProcess:
  Topk:
    topk: 1
    label_list: [猫, 狗]
"""
TEXT_DETECTOR = """\
PreProcess:
  transform_ops:
  - DecodeImage:
      channel_first: false
      img_mode: BGR
  - DetLabelEncode: null
  - DetResizeForTest:
      resize_long: 64
  - NormalizeImage:
      mean:
      - 0.485
      - 0.456
      - 0.406
      order: hwc
      scale: 1./255.
      std:
      - 0.229
      - 0.224
      - 0.225
  - ToCHWImage: null
  - KeepKeys:
      keep_keys:
      - image
"""
TEXT_READER = """\
PreProcess:
  transform_ops:
  - DecodeImage:
      img_mode: BGR
  - RecResizeImg:
      image_shape: [3, 48, 320]
PostProcess:
  character_dict:
  - '!'
  - =
  - 一
"""
DETECTOR = """\
mode: paddle
arch: RCNN
Preprocess:
- interp: 2
  keep_ratio: true
  target_size: [40, 100]
  type: Resize
- is_scale: true
  mean: [0.0, 0.0, 0.0]
  std: [1.0, 1.0, 1.0]
  type: NormalizeImage
- type: Permute
- stride: 32
  type: PadStride
label_list:
- 行人
"""
SEGMENTER = """\
Deploy:
  input_shape: [-1, 3, -1, -1]
  model: model.pdmodel
  transforms:
  - target_size: !!python/tuple [64, 32]
    type: Resize
  - type: Normalize
"""


def photograph(path, seed=0, size=(100, 150), light=1.0):
    levels = paint(np.random.default_rng(seed), *size) * light
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(levels.clip(0, 255).astype("uint8")).save(path)
    return path
