"""The instructions in which threads meet: barriers, shuffles, votes and the tensor cores."""

from __future__ import annotations

import re

from msops.kernels.gpu.simulator.ptx.memory import in_shared
from msops.kernels.gpu.simulator.ptx.syntax import PRED, U32, Instruction, Type, Unsupported, Writer

# By the type of A: the shapes, and the types of C and D.
_MMA_FORMS = {
    "f16": ("m16n8k8|m16n8k16", "f16|f32"),
    "bf16": ("m16n8k8|m16n8k16", "f32"),
    "tf32": ("m16n8k4|m16n8k8", "f32"),
    "f64": ("m8n8k4", "f64"),
    **dict.fromkeys(["s8", "u8"], ("m8n8k16|m16n8k16|m16n8k32", "s32")),
    **dict.fromkeys(["s4", "u4"], ("m8n8k32|m16n8k32|m16n8k64", "s32")),
}
_REDUCTIONS = {
    "add": "kSum", "min": "kLeast", "max": "kGreatest",
    "and": "kAll", "or": "kAny", "xor": "kParity",
}  # fmt: skip


def barrier(instruction: Instruction) -> str:
    instruction.ignore("cta|aligned")
    waits = instruction.need("sync|arrive") == "sync"
    if instruction.take("warp"):
        return f"::__syncwarp({instruction.word(instruction.expect(1)[0])});"
    number, *threads = map(instruction.word, instruction.expect(1, 2))
    arguments = ", ".join([number, str(int(waits)), *threads])
    return f"msops_sim::barrier(__builtin_LINE(), {arguments});"


def shuffle(instruction: Instruction) -> str:
    instruction.need("sync")
    instruction.need("b32")
    mode = instruction.need("up|down|bfly|idx")
    results, *sources = instruction.expect(5)
    result, *in_range = (each.strip() for each in results.split("|"))
    value, b, c, mask = map(instruction.word, sources)
    lane = "msops_sim_lane < 0 ? msops_sim::lane() : msops_sim_lane"
    writes = [instruction.write(result, f"msops_sim::shuffle({mask}, unsigned({value}), {lane})")]
    writes += [instruction.write(each, "msops_sim_lane >= 0") for each in in_range]
    source = f"ptx::shuffle_source(ptx::kShuffle{mode.title()}, {b}, {c})"
    return f"{{ const int msops_sim_lane = {source}; {' '.join(writes)} }}"


def vote(instruction: Instruction) -> str:
    instruction.need("sync")
    mode, type = instruction.need("all|any|uni|ballot"), instruction.type()
    result, mine, mask = instruction.expect(3)
    call = f"::__{mode}_sync({instruction.word(mask)}, {instruction.value(mine, PRED)})"
    return instruction.write(result, type.encode(call))


def reduce(instruction: Instruction) -> str:
    instruction.need("sync")
    reduction = _REDUCTIONS[instruction.need("|".join(_REDUCTIONS))]
    type = Type(instruction.need("[bus]32")[0], 32)
    result, mine, mask = instruction.expect(3)
    call = (
        f"msops_sim_reduce({instruction.word(mask)}, {instruction.value(mine, type)}, {reduction})"
    )
    return instruction.write(result, type.encode(call))


def active_mask(instruction: Instruction) -> str:
    instruction.need("b32")
    (result,) = instruction.expect(1)
    return instruction.write(result, "::__activemask()")


def move_matrices(instruction: Instruction) -> str:
    instruction.ignore("sync|aligned")
    instruction.need("m8n8")
    instruction.need("b16")
    transposed = int(bool(instruction.take("trans")))
    first, second = instruction.expect(2)
    if instruction.name == "movmatrix":
        return instruction.unpack(first, f"ptx::movmatrix({instruction.word(second)})", U32, 1)
    count, shared = int(instruction.need("x[124]")[1:]), in_shared(instruction)
    if instruction.name == "stmatrix":
        held = instruction.packed(second, 32, count)
        return (
            f"ptx::stmatrix({instruction.pointer(first, shared)}, {held}, {count}, {transposed});"
        )
    call = f"ptx::ldmatrix({instruction.pointer(second, shared)}, {count}, {transposed})"
    return instruction.unpack(first, call, U32, count)


def multiply_matrices(instruction: Instruction) -> str:
    instruction.ignore("sync|aligned|rn")
    saturates = int(bool(instruction.take("satfinite")))
    shape = instruction.need(r"m\d+n8k\d+")
    layouts = [instruction.need("row|col") for _ in range(2)]
    d, a, b, c = (instruction.need(r"[a-z]+\d+") for _ in range(4))
    shapes, sums = _MMA_FORMS.get(a, ("", ""))
    known = re.fullmatch(shapes, shape) and re.fullmatch(sums, c) and re.fullmatch(sums, d)
    if not known or b not in _MMA_FORMS or layouts != ["row", "col"]:
        raise Unsupported
    rows, _, depth = map(int, re.findall(r"\d+", shape))
    width = 64 if a == "f64" else 32

    def registers(elements: int, name: str) -> int:
        return elements * int(re.sub(r"\D", "", name)) // (32 * width)

    result, left, right, added = instruction.expect(4)
    elements = ", ".join(f"k{name.title()}" for name in (a, b, c, d))
    added_as = Type("f", width) if c in ("f32", "f64") else U32
    arguments = [
        f"Mma{{{rows}, {depth}, {elements}, {saturates}}}",
        instruction.packed(left, width, registers(rows * depth, a)),
        instruction.packed(right, width, registers(8 * depth, b)),
        instruction.packed(added, width, registers(8 * rows, c), added_as),
    ]
    call = f"msops_sim_mma_sync({', '.join(arguments)})"
    return instruction.unpack(result, call, Type("b", width), registers(8 * rows, d))


WRITERS: dict[str, Writer] = {
    **dict.fromkeys(["bar", "barrier"], barrier),
    **dict.fromkeys(["ldmatrix", "stmatrix", "movmatrix"], move_matrices),
    "mma": multiply_matrices,
    "shfl": shuffle,
    "vote": vote,
    "redux": reduce,
    "activemask": active_mask,
    "trap": lambda _: 'msops_sim_fail("trap was executed");',
}
