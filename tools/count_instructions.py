"""Counts the instructions in Q4_K's inner loops, in sm_90's SASS. It needs nvcc and nvdisasm.

python3 tools/count_instructions.py

The kernels are compiled with Q4_K as their only quantized format. A count is of all the code in the
loop over steps, so it includes the unpacking of both the even and the odd step.
"""

import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STEP = 128

# The file, a pattern for its kernel's mangled name, the product's instruction, and the unit.
KERNELS = [
    ("stream", r"6streamILb1", "IDP", "decode, for a thread's 16 weights", 16),
    ("routed_experts", r"down_and", "IDP", "decode's down projection, the same", 16),
    ("tile_int8", r"ILi1ELb1EEELb0", "IMMA", "prefill, for 32 columns of 64 rows", 32),
]


def disassemble(name: str, folder: Path) -> str:
    source, binary = folder / "q4_k.cu", folder / "q4_k.cubin"
    source.write_text(
        '#include "formats/layout.h"\n'
        "#undef MOE_EACH_QUANTIZED\n"
        "#define MOE_EACH_QUANTIZED(X) X(MOE_Q4_K)\n"
        f'#include "codelets/cuda/{name}.cu"\n'
    )
    includes = [f"-I{ROOT / part}" for part in (".", "src", "include")]
    flags = [
        "-std=c++20",
        "-O3",
        "-fmad=false",
        "-arch=compute_90",
        "-code=sm_90",
        "-cubin",
        *includes,
    ]
    subprocess.run(["nvcc", *flags, "-o", binary, source], check=True)
    return subprocess.check_output(["nvdisasm", "--print-code", binary], text=True)


def loops_of(code: str) -> list[list[str]]:
    """Each is the instructions from a label to a later branch back to it."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for label, instruction in re.findall(r"^(\.L_\w+):|^\s+/\*\w+\*/\s+(.*?) *;", code, re.M):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append(instruction)
        branch = re.search(r"BRA.*`\((\S+)\)", instruction)
        if branch and branch[1] in labels:
            loops.append(instructions[labels[branch[1]] :])
    return loops


def count_with(loop: list[str], name: str) -> int:
    return sum(name in instruction for instruction in loop)


def main() -> None:
    print("| Loop | Instructions | Loads of weights |\n|---|---|---|")
    for name, pattern, product, title, columns in KERNELS:
        with tempfile.TemporaryDirectory() as folder:
            kernels = re.split(r"^\.text\.", disassemble(name, Path(folder)), flags=re.M)[1:]
        code = next(kernel for kernel in kernels if re.search(pattern, kernel.partition(":")[0]))
        loops = [
            it for it in loops_of(code) if count_with(it, product) and count_with(it, ".CONST")
        ]
        loop, share = min(loops, key=len), columns / STEP
        print(f"| {title} | {len(loop) * share:.0f} | {count_with(loop, '.CONST') * share:.2f} |")


if __name__ == "__main__":
    main()
