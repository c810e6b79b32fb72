"""Writes the CUDA for a chain of elementwise operators: as a kernel, or as an epilogue."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msops.common.dtype import DType
from msops.common.spec import Shape, TensorSpec
from msops.infer.elementwise.chain import Chain
from msops.kernels.build.expression import render, source_file
from msops.kernels.generated import merged_axes
from msops.kernels.gpu.arguments import Divider, cuda_type, index_type

RUN = 4  # The neighbouring elements of one thread: 128 bits of float32.
_USUAL_AXES = 4  # Shapes that need no more share one compile.
_HEADER = Path(__file__).resolve().with_name("chain.cuh")

_PRELUDE = """\
namespace chain {{
using Index = {index};
constexpr int kInputs = {inputs}, kAxes = {axes};
}}
#include "{header}"

namespace chain {{

{chain}
template <int N>
struct Runs {{
{members}
}};

}}  // namespace chain
"""

_KERNEL = """
__global__ void __launch_bounds__(256)
elementwise({pointers}, const chain::Broadcast layout) {{
  using namespace chain;
  constexpr int N = {run};
  const Index step = msops::grid_step<Index>() * N;
  for (Index first = msops::grid_start<Index>() * N; first < layout.size; first += step) {{
    const int count = layout.size - first < N ? layout.size - first : N;
    Runs<N> runs;
{fetches}
    apply_to_runs<Chain, N>(runs);
{puts}
  }}
}}
"""

_EPILOGUE = """
struct Chained {{
  const chain::Broadcast& layout;
{members}

  template <int N, class Sum>
  CHAIN_INLINE auto apply(chain::Index first, const msops::Pack<Sum, N>& sums) const {{
    constexpr int count = N;
    chain::Runs<N> runs;
    runs.v0 = sums;
{fetches}
    chain::apply_to_runs<chain::Chain, N>(runs);
    return runs.v{result};
  }}
}};

#define CHAIN_PARAMETERS , const chain::Broadcast layout{parameters}
#define CHAIN_ARGUMENTS layout{arguments}
#include "{host}"
"""


class Access(enum.IntEnum):
    LIKE_OUTPUT = 0
    ONE_ELEMENT = 1
    CONTIGUOUS_RUNS = 2
    REPEATED_RUNS = 3
    SCATTERED = 4


@dataclass(frozen=True)
class Source:
    access: Access
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Broadcast:
    size: int
    rank: int
    axes: tuple[Divider, ...]
    sources: tuple[Source, ...]


def _index(size: int) -> DType:
    return index_type(size * RUN)


def layout_of(shape: Shape, inputs: Sequence[TensorSpec]) -> Broadcast:
    """Where each input's elements lie, for an output of this shape."""
    sizes, strides = merged_axes(shape, [x.shape for x in inputs])
    size, spare = int(np.prod(sizes)), max(_USUAL_AXES - len(sizes), 0)

    def source(x: TensorSpec, steps: Shape) -> Source:
        if x.size in (size, 1):
            access = Access.LIKE_OUTPUT if x.size == size else Access.ONE_ELEMENT
        elif sizes[-1] % RUN:
            access = Access.SCATTERED
        else:
            access = Access.CONTIGUOUS_RUNS if steps[-1] else Access.REPEATED_RUNS
        return Source(access, steps[::-1] + (0,) * spare)

    axes = tuple(Divider.of(n, _index(size)) for n in sizes[::-1] + (1,) * spare)
    return Broadcast(size, len(sizes), axes, tuple(map(source, inputs, strides)))


def _prelude(chain: Chain, layout: Broadcast) -> str:
    members = []
    for number, dtype in enumerate(chain.inputs + chain.output_dtypes):
        members.append(f"  Pack<{cuda_type(dtype)}, N> v{number};")
        members.append(f"  CHAIN_INLINE auto& of(Operand<{number}>) {{ return v{number}; }}")
    return _PRELUDE.format(
        index=cuda_type(_index(layout.size)),
        inputs=len(chain.inputs),
        axes=len(layout.axes),
        header=_HEADER,
        chain=render(chain, "Chain", cuda_type),
        members="\n".join(members),
    )


def _pointers(chain: Chain) -> list[str]:
    return [f"const {cuda_type(dtype)}* x{n}" for n, dtype in enumerate(chain.inputs)]


def _fetches(numbers: range) -> str:
    return "\n".join(
        f"    runs.v{n} = layout.fetch<N>(x{n}, layout.sources[{n}], first, count);"
        for n in numbers
    )


def kernel_file(chain: Chain, layout: Broadcast) -> Path:
    """A file with the kernel `elementwise(*inputs, *outputs, layout)`."""
    outputs = list(enumerate(chain.output_dtypes, len(chain.inputs)))
    kernel = _KERNEL.format(
        pointers=", ".join([*_pointers(chain), *(f"{cuda_type(t)}* y{n}" for n, t in outputs)]),
        run=RUN,
        fetches=_fetches(range(len(chain.inputs))),
        puts="\n".join(f"    put(y{n} + first, runs.v{n}, count);" for n, _ in outputs),
    )
    return source_file("elementwise.cu", _prelude(chain, layout) + kernel)


def epilogue_file(chain: Chain, layout: Broadcast, host: Path) -> Path:
    """The file `host` with the chain in its epilogue. Each kernel there that has one then takes
    the layout and the chain's inputs, but for the first, after its own arguments."""
    count, pointers = len(chain.inputs), _pointers(chain)[1:]
    epilogue = _EPILOGUE.format(
        members="\n".join(f"  {pointer};" for pointer in pointers),
        fetches=_fetches(range(1, count)),
        result=count,
        parameters="".join(f", {pointer}" for pointer in pointers),
        arguments="".join(f", x{n}" for n in range(1, count)),
        host=host.resolve(),
    )
    return source_file(host.name, _prelude(chain, layout) + epilogue)
