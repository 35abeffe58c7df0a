# PaddleOCR's published models. For a real check, give each your own images:  inputs: photos
name: paddleocr

matrix:
  opset: [14, 17]

models:
  # Legacy .pdmodel files, in tar archives.
  - name: v4-det
    path: https://paddleocr.bj.bcebos.com/PP-OCRv4/chinese/ch_PP-OCRv4_det_infer.tar
    shapes: { x: [1, 3, 320, 320] }
  - name: v4-rec
    path: https://paddleocr.bj.bcebos.com/PP-OCRv4/chinese/ch_PP-OCRv4_rec_infer.tar
    shapes: { x: [1, 3, 48, 320] }

  # PIR files, in Hugging Face repositories. These need the extra opdiff[hf].
  - name: v5-det
    path: hf://PaddlePaddle/PP-OCRv5_mobile_det
    shapes: { x: [1, 3, 320, 320] }
  - name: v5-rec
    path: hf://PaddlePaddle/PP-OCRv5_mobile_rec
    shapes: { x: [1, 3, 48, 320] }

schedule:
  cron: "30 1 * * *"
  timezone: Asia/Shanghai
