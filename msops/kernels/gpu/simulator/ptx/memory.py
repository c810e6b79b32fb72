"""Loads, stores, atomics and asynchronous copies."""

from __future__ import annotations

from msops.kernels.gpu.simulator.ptx.syntax import Instruction, Type, Unsupported, Writer

_CACHE_HINTS = r"nc|ca|cg|cs|lu|cv|wb|wt|weak|L[12]::\w+"
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


def in_shared(instruction: Instruction) -> bool:
    """Takes the state space. The others use generic addresses here."""
    return instruction.take(r"global|local|const|shared(::cta)?").startswith("shared")


def _drop_cache_hints(instruction: Instruction) -> None:
    if instruction.take("L2::cache_hint"):
        instruction.operands = instruction.operands[:-1]
    instruction.ignore(_CACHE_HINTS)


def _fence(scope: str) -> str:
    return "::__threadfence_block();" if scope == "cta" else "::__threadfence();"


def _ordered(instruction: Instruction, access: str, scope: str) -> str:
    order = instruction.take("acquire|release|acq_rel|relaxed")
    before, after = (
        _fence(scope) * (order in (each, "acq_rel")) for each in ("release", "acquire")
    )
    return f"{before} {access} {after}"


def load_or_store(instruction: Instruction) -> str:
    _drop_cache_hints(instruction)
    scope = instruction.take("cta|gpu|sys")
    qualifier = "volatile " * bool(scope or instruction.take("volatile"))
    shared, count = in_shared(instruction), int(instruction.take("v[24]")[1:] or 1)
    type = instruction.type()
    bits = type.bits * type.lanes
    first, second = instruction.expect(2)
    address = instruction.pointer(first if instruction.name == "st" else second, shared)
    memory = f"*static_cast<{qualifier}ptx::Memory<{count * bits // 8}>*>({address})"
    if instruction.name == "st":
        access = f"{memory} = {instruction.packed(second, bits, count, type)};"
    else:
        access = instruction.unpack(first, memory, type, count)
    return _ordered(instruction, access, scope)


def atomic(instruction: Instruction) -> str:
    _drop_cache_hints(instruction)
    instruction.ignore("noftz")
    scope, shared = instruction.take("cta|gpu|sys"), in_shared(instruction)
    operation, type = instruction.need("|".join(_ATOMICS)), instruction.type()
    if instruction.name == "red":
        instruction.operands.insert(0, "_")
    result, address, *sources = instruction.expect(4 if operation == "cas" else 3)
    pointer = instruction.pointer(address, shared)
    if not type.narrow:
        function = "atomicCAS" if operation == "cas" else f"atomic{operation.title()}"
        values = ", ".join(instruction.value(source, type) for source in sources)
        # The explicit type passes over the author's own overloads.
        call = f"::{function}{'_block' * (scope == 'cta')}<{type.cpp}>"
        old = type.encode(f"{call}(static_cast<{type.cpp}*>({pointer}), {values})")
    elif operation == "add":
        sums = (
            f"{type.decode('msops_sim_old', lane)} + {instruction.value(sources[0], type, lane)}"
            for lane in range(type.lanes)
        )
        memory = Type("u", 16 * type.lanes).cpp
        update = f"[=]({memory} msops_sim_old) -> {memory} {{ return {type.encode(*sums)}; }}"
        flags = "kCounts" + " | kInBlock" * (scope == "cta")
        old = f"msops_sim::atomic(static_cast<{memory}*>({pointer}), {update}, {flags})"
    else:
        raise Unsupported
    return _ordered(instruction, instruction.write(result, old), scope)


def fence(instruction: Instruction) -> str:
    instruction.ignore("sc|acq_rel|acquire|release")
    return _fence(instruction.need("cta|gl|gpu|sys"))


def convert_address(instruction: Instruction) -> str:
    to_space, shared, type = instruction.take("to"), in_shared(instruction), instruction.type()
    result, source = instruction.expect(2)
    word = instruction.word(source)
    if shared and to_space:
        word = f"::__cvta_generic_to_shared(ptx::generic({word}))"
    elif shared:
        word = f"Word(ptx::shared({word}))"
    return instruction.write(result, type.encode(word))


def copy_async(instruction: Instruction) -> str:
    instruction.need("async")
    if instruction.take("commit_group"):
        return "msops_sim_commit_copies();"
    if instruction.take("wait_all"):
        return "msops_sim_commit_copies(); msops_sim::wait_for_copies(0);"
    if instruction.take("wait_group"):
        return f"msops_sim::wait_for_copies({instruction.word(instruction.expect(1)[0])});"
    _drop_cache_hints(instruction)
    instruction.need(r"shared(::cta)?")
    instruction.need("global")
    to, source, size, *rest = instruction.expect(3, 4)
    size = source_size = instruction.word(size)
    if rest:
        source_size = instruction.word(rest[0])
        if instruction.is_predicate(rest[0]):  # It says to ignore the source.
            source_size = f"{source_size} ? 0 : {size}"
    pointers = f"{instruction.pointer(to, True)}, {instruction.pointer(source, False)}"
    return f"msops_sim::copy_async({pointers}, {size}, {source_size});"


def hint(instruction: Instruction) -> str:
    """It changes only speed. A policy is made and never read."""
    instruction.ignore(".*")
    return (
        instruction.write(instruction.operands[0], "0")
        if instruction.name == "createpolicy"
        else ""
    )


WRITERS: dict[str, Writer] = {
    **dict.fromkeys(["ld", "ldu", "st"], load_or_store),
    **dict.fromkeys(["atom", "red"], atomic),
    **dict.fromkeys(["fence", "membar"], fence),
    **dict.fromkeys(["prefetch", "prefetchu", "createpolicy", "nanosleep", "griddepcontrol"], hint),
    "cvta": convert_address,
    "cp": copy_async,
}
