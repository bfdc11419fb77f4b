"""Writes a few small QMoE inputs into a folder, for the fuzzer to start from."""

import sys
from pathlib import Path

from qmoe import Case, write_safetensors

for number, extra in enumerate(({}, {"zero_points": True, "biases": True}, {"awq": True})):
    case = Case(tokens=2, width=16, expert_width=16, experts=2, activation="relu", **extra)
    write_safetensors(Path(sys.argv[1], f"seed{number}"), case.tensors(), "F32", {"made": "here"})
