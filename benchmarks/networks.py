"""Save small networks of many kinds, with inputs: python benchmarks/networks.py DIR [NAME ...]

They are built from the toolkits' own classes, with seeded weights. Each gets a folder in DIR, with
``inputs.npz``. Install the toolkits apart, and put that folder on PYTHONPATH:

    pip install --no-deps --target SITE paddlenlp==2.8.1 paddlex==3.7.2 paddlespeech==1.5.0 \\
        ppdiffusers==0.29.0 paddlets==1.1.0 paddlesci==1.4.0 scipy==1.17.1 einops==0.8.2 \\
        typeguard==2.13.3
"""

import contextlib
import multiprocessing
import sys
import tempfile
import types
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import paddle
from toolkits import MockImporter, Network, bare, floats, ids, take_conditions_as_true


def infer(net, *inputs):
    return net.inference(*inputs)


def first(net, *inputs):
    return net(*inputs, return_dict=False)[0]


# PaddleNLP


def nlp():
    bare("paddlenlp", "data")
    return bare("paddlenlp", "transformers")


def llama():
    take_conditions_as_true()
    config = nlp().LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=128,
        initializer_range=0.2,
    )  # fmt: skip
    return nlp().LlamaForCausalLM(config)


def decode_step(net, tokens, mask, key, value):
    past = [(key, value)]
    logits, cache = net(tokens, attention_mask=mask, past_key_values=past, use_cache=True)
    return logits, *cache[0]


def llama_cache():
    key, value = ((floats(2, 5, 2, 8), [0, 1]) for _ in range(2))
    mask = np.ones((2, 8), "int64"), [0, 1]
    return Network(llama(), decode_step, ids=(ids(2, 3), [0, 1]), mask=mask, key=key, value=value)


def sample_tokens(net, tokens, count):
    """Top-k sampling with a cache, in the steps of the toolkit's own loop."""
    logits, cache = net(tokens, use_cache=True)
    (key, value), last = cache[0], logits[:, -1]
    for _ in range(count):
        chances = net.keep_top(paddle.nn.functional.softmax(last / 0.8), 8, 1)
        token = paddle.multinomial(chances)
        tokens = paddle.concat([tokens, token], axis=1)
        logits, cache = net(token, past_key_values=[(key, value)], use_cache=True)
        (key, value), last = cache[0], logits[:, -1]
    return tokens


def llama_sampling():
    net = llama()
    net.keep_top = bare("paddlenlp", "generation.logits_process").TopKProcess
    return Network(net, sample_tokens, ids=(ids(2, 5), [0, 1]), count=(np.array(4), []))


def translate(net, source, target):
    return net(source, (source != 0).astype("int64"), target, use_cache=False)[0]


def t5():
    config = nlp().T5Config(
        vocab_size=64, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4,
        feed_forward_proj="gated-gelu",
    )  # fmt: skip
    net = nlp().T5ForConditionalGeneration(config)
    return Network(net, translate, source=(ids(2, 20), [0, 1]), target=(ids(2, 6), [0, 1]))


# PaddleSpeech


def encode_chunk(net, chunk, offset, attention, convolution):
    return net.forward_chunk(chunk, offset, -1, attention, convolution)


def conformer_chunk():
    # The toolkit's own pass arguments by position, which Paddle 3 refuses.
    layers = bare("paddlespeech", "s2t.modules.align")
    for name in ("Conv1D", "Conv2D", "LayerNorm", "Linear"):
        setattr(layers, name, getattr(paddle.nn, name))
    paddle.softmax = paddle.nn.functional.softmax
    net = bare("paddlespeech", "s2t.modules.encoder").ConformerEncoder(
        20, 16, 2, 32, 1, cnn_module_kernel=5, causal=True, cnn_module_norm="layer_norm",
        max_len=200,
    )  # fmt: skip
    return Network(
        net, encode_chunk, chunk=(floats(1, 19, 20), [1]), offset=(np.int32([6]), []),
        attention=(floats(1, 2, 6, 16), range(4)), convolution=(floats(1, 1, 16, 4), range(4)),
    )  # fmt: skip


def speech(name, module):
    sys.modules["paddlespeech.t2s.modules.losses"] = MagicMock()
    bare("paddlespeech.t2s.training")
    return bare(f"paddlespeech.t2s.models.{name}", module)


def spectrogram(net, phones):
    return net.inference(phones)[0]


def fastspeech2():
    net = speech("fastspeech2", "fastspeech2").FastSpeech2(
        64, 10, 16, 2, 1, 32, 1, 32, postnet_layers=2, postnet_chans=16,
        duration_predictor_chans=16, energy_predictor_chans=16, pitch_predictor_chans=16,
    )  # fmt: skip
    net.duration_predictor.linear.bias.set_value(np.float32([1.2]))
    return Network(net, spectrogram, phones=(ids(9), [0]))


def speak(net, phones):
    return net.inference(phones[None], paddle.shape(phones))[0]


def vits():
    module = speech("vits", "generator")
    # Paddle 3 refuses the shape tensors from which it makes some weights.
    shape, paddle.shape = paddle.shape, lambda x: x.shape
    net = module.VITSGenerator(
        64, 9, 16, text_encoder_blocks=1, decoder_channels=16, decoder_upsample_scales=[2],
        decoder_upsample_kernel_sizes=[4], decoder_resblock_kernel_sizes=[3],
        decoder_resblock_dilations=[[1]], posterior_encoder_layers=1, flow_flows=1, flow_layers=1,
        stochastic_duration_predictor_flows=2, stochastic_duration_predictor_dds_conv_layers=1,
    )  # fmt: skip
    paddle.shape = shape
    # Paddle 3 cannot save the branch that lengthens the table of positions.
    net.text_encoder.encoder.embed[-1].__dict__["extend_pe"] = paddle.nn.Identity()
    return Network(net, speak, phones=(ids(9), [0]))


def hifigan_istft():
    net = speech("hifigan", "hifigan").HiFiGANGenerator(
        10, channels=16, upsample_scales=(2, 2, 2, 2), upsample_kernel_sizes=(4, 4, 4, 4),
        resblock_kernel_sizes=(3,), resblock_dilations=[(1, 3)], use_istft=True, n_fft=16,
        win_length=16,
    )  # fmt: skip
    return Network(net, infer, mel=(floats(12, 10), []))


def parallel_wavegan():
    net = speech("parallel_wavegan", "parallel_wavegan").PWGGenerator(
        layers=2, stacks=1, residual_channels=8, gate_channels=16, skip_channels=8, aux_channels=10,
        upsample_scales=[2, 3],
    )  # fmt: skip
    return Network(net, infer, mel=(floats(12, 10), [0]))


# ppdiffusers


def diffusion(module):
    take_conditions_as_true()
    nlp()
    sys.modules["ppdiffusers.loaders"] = types.SimpleNamespace(
        UNet2DConditionLoadersMixin=type("Loaders", (), {}), FromOriginalVAEMixin=type("V", (), {})
    )
    bare("ppdiffusers.patches", "paddle_patch")
    return bare("ppdiffusers.models", module)


def unet():
    net = diffusion("unet_2d_condition").UNet2DConditionModel(
        block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, cross_attention_dim=12,
        down_block_types=("DownBlock2D", "DownBlock2D"), attention_head_dim=2,
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    return Network(
        net, first, latents=(floats(1, 4, 8, 8), [0, 2, 3]), step=(np.float32([981]), []),
        text=(floats(1, 5, 12), [0, 1]),
    )  # fmt: skip


def draw_latents(net, image):
    return net.encode(image, return_dict=False)[0].sample()


def vae_encoder():
    net = diffusion("autoencoder_kl").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=(8, 8), norm_num_groups=4,
    )  # fmt: skip
    return Network(net, draw_latents, image=(floats(1, 3, 16, 16), [0, 2, 3]))


def video_unet():
    net = diffusion("unet_3d_condition").UNet3DConditionModel(
        block_out_channels=(32,), layers_per_block=1, cross_attention_dim=12, attention_head_dim=4,
        down_block_types=("DownBlock3D",), up_block_types=("UpBlock3D",),
    )  # fmt: skip
    return Network(
        net, first, latents=(floats(1, 4, 3, 4, 4), [2, 3, 4]), step=(np.float32([981]), []),
        text=(floats(1, 5, 12), [1]),
    )  # fmt: skip


# PaddleTS


def forecast(net, past):
    return net({"past_target": past})


def informer():
    for name in ("datasets", "models.forecasting.dl.paddle_base_impl", "models.common.callbacks"):
        sys.modules[f"paddlets.{name}"] = MagicMock(PaddleBaseModelImpl=object)
    module = bare("paddlets.models.forecasting.dl", "informer")
    net = module._InformerModule(96, 24, 12, 3, 16, 2, 32, 2, 1, "gelu", 0.1)
    return Network(net, forecast, past=(floats(2, 96, 3), [0]))


# PaddleScience


def science(module):
    bare("ppsci.utils")
    return bare("ppsci.arch", module)


def laplacian(net, x, y):
    x.stop_gradient = y.stop_gradient = False
    u = net({"x": x, "y": y})["u"]
    return u, net.hessian(u, x) + net.hessian(u, y)


def pinn():
    net = science("mlp").MLP(("x", "y"), ("u",), 2, 16)
    net.hessian = bare("ppsci", "autodiff").hessian
    return Network(net, laplacian, x=(floats(20, 1), [0]), y=(floats(20, 1), [0]))


def field(net, x):
    return net({"x": x})["y"]


def fno():
    net = science("tfnonet").TFNO2dNet(
        ("x",), ("y",), 4, 4, 8, lifting_channels=8, projection_channels=8, n_layers=1
    )
    return Network(net, field, x=(floats(2, 3, 12, 12), [0]))


def afno():
    net = science("afno").AFNONet(("x",), ("y",), (12, 20), (2, 2), 3, 3, 16, 1, num_blocks=2)
    return Network(net, field, x=(floats(2, 3, 12, 20), [0]))


def point_cloud():
    settings = {"k": 4, "emb_dims": 16, "dropout": 0.1}
    net = science("regdgcnn").RegDGCNN(("x",), ("y",), (), settings)
    return Network(net, field, x=(floats(2, 24, 3), [0, 1]))


# PaddleX


def transpose_first_axes(x, perm):
    """The toolkit leaves the last axes out of an order, which only the dynamic mode allows."""
    return paddle.transpose(x, [*perm, *range(len(perm), x.ndim)])


def detect(net, image, shape, scale):
    found = net.model(image)
    last = found["intermediate_reference_points"][:, -1], found["intermediate_logits"][:, -1]
    return net.post_process(last, shape, scale, shape)


def rt_detr():
    bare("paddlex.inference.models.common.transformers", "transformers")
    bare("paddlex.inference.models.image_classification.modeling")
    module = bare("paddlex.inference.models.object_detection.modeling", "rt_detr")
    paddle.pir.Value.transpose = transpose_first_axes
    backbone = {
        "stem_channels": [3, 8, 8], "stage_in_channels": [8] * 4, "stage_mid_channels": [8] * 4,
        "stage_out_channels": [8] * 4, "hidden_sizes": [8] * 4, "stage_num_blocks": [1] * 4,
        "stage_numb_of_layers": [1] * 4,
    }  # fmt: skip
    config = module.RTDETRConfig(
        backbone_config=backbone, encoder_hidden_dim=16, encoder_in_channels=[8] * 3,
        encoder_ffn_dim=16, encoder_attention_heads=2, d_model=16, num_queries=20, num_labels=5,
        decoder_in_channels=[16] * 3, decoder_ffn_dim=16, decoder_layers=1,
        decoder_attention_heads=2,
    )  # fmt: skip
    return Network(
        module.RTDETR(config), detect, image=(floats(1, 3, 64, 64), [0]),
        im_shape=(np.float32([[64, 64]]), [0]), scale_factor=(np.float32([[0.5, 0.8]]), [0]),
    )  # fmt: skip


# Toolkits patch Paddle, so each has a process of its own.
TOOLKITS = [
    [llama_cache, llama_sampling, t5],
    [conformer_chunk],
    [fastspeech2, vits, hifigan_istft, parallel_wavegan],
    [unet, vae_encoder, video_unet],
    [informer],
    [pinn, fno, afno, point_cloud],
    [rt_detr],
]


def save_all(builders, out):
    # An import of ppdiffusers writes to the current folder.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for build in builders:
            paddle.seed(0)
            build().save(out / build.__name__)
            print("saved", build.__name__, flush=True)


def main(out, *names):
    sys.meta_path.append(MockImporter())
    for toolkit in TOOLKITS:
        builders = [build for build in toolkit if not names or build.__name__ in names]
        child = multiprocessing.get_context("fork").Process(
            target=save_all, args=(builders, Path(out).resolve())
        )
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(child.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
