from functools import partial

import paddle
from cases import Case, Tensor
from paddle import _C_ops, fft, signal


def spectrum(*sizes, dtype="complex64"):
    def draw(rng, shape):
        return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)

    return Tensor(*sizes, dtype=dtype, values=draw)


def case(op, function, tensor, opset=11, tolerance=2e-5, **options):
    what = f"{function.__name__} of {tensor.dtype}{tensor.declared}, {options}"
    return Case(op, what, partial(function, **options), tensor, opset=opset, tolerance=tolerance)


WAVE, REAL, COMPLEX = Tensor((2, 3), (40, 23)), Tensor((2, 3), 5, 12), spectrum((2, 3), 5, 6)
CLIP = Tensor((2, 3), 30)

CASES = [
    case("frame", signal.frame, tensor, frame_length=length, hop_length=hop, axis=axis)
    for tensor in (Tensor((17, 8)), Tensor((17, 8), 2, (9, 12), dtype="int64"))
    for length, hop in [(8, 3), (2, 5)]
    for axis in (0, -1)
]
CASES += [
    case("overlap_add", signal.overlap_add, tensor, hop_length=hop, axis=axis)
    for tensor in (Tensor((7, 4), (4, 5)), Tensor((3, 1), 5, 6, (4, 1)), COMPLEX)
    for hop in (1, 3, 4)
    for axis in (0, -1)
]
for norm in ("backward", "forward", "ortho"):
    CASES += [case("fft_r2c", call, REAL, norm=norm) for call in (fft.rfft, fft.ihfft2, fft.fft2)]
    CASES += [case("fft_c2c", call, COMPLEX, norm=norm) for call in (fft.fft, fft.ifft2)]
    CASES += [case("fft_c2r", call, COMPLEX, norm=norm) for call in (fft.irfft, fft.hfft2)]
CASES += [
    Case("frame", "complex", lambda x: _C_ops.frame(x, 4, 2, -1), COMPLEX),
    case("fft_r2c", fft.rfft, REAL, axis=1),
    case("fft_r2c", fft.ifft, Tensor(1)),
    case("fft_r2c", fft.rfft, Tensor((2, 3), 400)),
    case("fft_r2c", fft.rfft, Tensor(2, 30, dtype="float64"), tolerance=1e-12),
    case("fft_r2c", fft.rfft, Tensor(2, 16000), opset=17),
    case("fft_r2c", fft.rfft, WAVE, opset=17),
    case("fft_r2c", fft.ihfft, WAVE, opset=17),
    case("fft_r2c", fft.rfftn, REAL, opset=17, axes=[2, 0]),
    case("fft_c2c", fft.fft, spectrum(7, 3, dtype="complex128"), tolerance=1e-12, axis=0),
    case("fft_c2c", fft.ifftn, spectrum((1, 3), (2, 16), 5), opset=17),
    case("fft_c2r", fft.irfft, COMPLEX, n=11),
    case("fft_c2r", fft.irfft, COMPLEX, n=6, axis=1),
    case("fft_c2r", fft.irfftn, COMPLEX, opset=17, axes=[2, 0]),
    case("fft_c2r", fft.irfft, spectrum(2, (9, 4)), opset=17),
    Case("fft_r2c", "in paddle.signal.stft", lambda x: paddle.signal.stft(x, 16).abs(), WAVE),
    Case("stft", "one side", lambda x, w: _C_ops.stft(x, w, 8, 3, False, True), CLIP, Tensor(8)),
    Case("stft", "normalised", lambda x, w: _C_ops.stft(x, w, 7, 4, True, True), CLIP, Tensor(7)),
]
