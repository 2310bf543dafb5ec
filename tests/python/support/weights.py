"""Models in safetensors, written and read by the safetensors library and not by us."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
from safetensors.numpy import save_file

_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F16": "f2",
    "F32": "f4",
    "F64": "f8",
    "I8": "i1",
    "I64": "i8",
}


def write_model(folder, tensors, metadata=None, **side_files):
    """Returns the folder, which has model.safetensors and a JSON file for each keyword."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    dense = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    save_file(dense, folder / "model.safetensors", metadata)
    for name, contents in side_files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder


def read_model(folder):
    """The tensors of every safetensors file in the folder."""
    return {
        name: np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for file in Path(folder).glob("*.safetensors")
        for name, tensor in safetensors.deserialize(file.read_bytes())
    }


def numbered(*shape, start=0, dtype=np.float32):
    """An array whose elements all differ."""
    return np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def layers(count, *shape, name="l.{}.w"):
    return {name.format(i): numbered(*shape, start=1000 * i) for i in range(count)}
