"""Tables that MLX itself has quantised, against its own dequantisation."""

import mlx.core as mx
import numpy as np
import pytest

import clef_cli
from tests.support.running import assert_logits
from tests.support.shipped_models import RELEASE, TABLE, plain_logits, score, write_json


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize(("group_size", "dtype"), [(32, mx.float16), (64, mx.bfloat16), (128, mx.float32)])
def test_affine_tables(tmp_path, bits, group_size, dtype):
    settings = {"bits": bits, "group_size": group_size}
    weight, scales, biases = mx.quantize(mx.array(TABLE).astype(dtype), **settings)
    tensors = {"lm_head.weight": weight, "lm_head.scales": scales, "lm_head.biases": biases}
    mx.save_safetensors(str(tmp_path / "model.safetensors"), tensors)
    write_json(tmp_path / "config.json", {"quantization": settings})
    expected = np.array(mx.dequantize(weight, scales.astype(mx.float32), biases.astype(mx.float32), **settings))

    values = clef_cli.load_model(RELEASE, lm_head=tmp_path).lm_head().tensor.read()
    np.testing.assert_allclose(values, expected, rtol=0, atol=3e-8)  # MLX may fuse the multiplication and the addition
    assert_logits(score(RELEASE, lm_head=tmp_path), plain_logits(table=expected))


@pytest.mark.parametrize(("mode", "bits", "group_size"), [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)])
def test_other_modes_are_named_and_refused(tmp_path, mode, bits, group_size):
    settings = {"bits": bits, "group_size": group_size, "mode": mode}
    weight, scales = mx.quantize(mx.array(TABLE), **settings)
    mx.save_safetensors(str(tmp_path / "model.safetensors"), {"lm_head.weight": weight, "lm_head.scales": scales})
    write_json(tmp_path / "config.json", {"quantization": settings})
    with pytest.raises(clef_cli.ClefError, match=mode):
        clef_cli.load_model(RELEASE, lm_head=tmp_path)
