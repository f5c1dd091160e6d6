"""Write model-q4.gguf: the sample's head in llama.cpp's layout, with its matrices in 4 bits. `make sample` runs it."""

import json
from pathlib import Path

from tests.support.gguf_models import TYPES, llama_cpp_layout, quantised, write_gguf
from tests.support.workloads import load_tensors

HERE = Path(__file__).parent

config = json.loads((HERE / "model/joint_head_config.json").read_text())
metadata, tensors = llama_cpp_layout(load_tensors(HERE / "model/joint_head.safetensors"), config)
tensors |= {name: quantised(values, TYPES.Q4_0) for name, values in tensors.items() if values.ndim == 2}
write_gguf(HERE / "model-q4.gguf", metadata, tensors)
