"""Times the host's share of a training step on a GPU: python -m benchmarks.cuda.host

It needs NVRTC but no GPU, since it runs against a CuPy that does nothing.
"""

from __future__ import annotations

import timeit
from functools import partial

import msops as ms
from benchmarks.cuda import idle_cupy, networks


def main() -> None:
    cupy = idle_cupy.install()
    ms.set_context(device_target="GPU")
    resnet = networks.resnet(networks.Ours, networks.RESNET_18, 1000)
    print("| Step, with Adam | Pynative µs | Replay µs | Share |\n|---|--:|--:|--:|")
    for name, net, side in (("A small network", networks.small(), 32), ("ResNet-18", resnet, 224)):
        step = networks.training_step(net, ms.nn.Adam(net.trainable_params()))
        inputs = [ms.Tensor(cupy.asarray(x)) for x in networks.batch(32, side, 10)]
        calls = [partial(each, *inputs) for each in (step, ms.jit(step, fullgraph=True))]
        for call in calls * 2:
            call()
        rounds = [[timeit.timeit(call, number=10) / 10 for call in calls] for _ in range(15)]
        eager, replay = map(min, zip(*rounds, strict=True))
        print(f"| {name} | {eager * 1e6:,.0f} | {replay * 1e6:,.0f} | {replay / eager:.2f} |")


if __name__ == "__main__":
    main()
