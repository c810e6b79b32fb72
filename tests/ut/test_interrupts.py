"""Ctrl-C, sent by a child process to itself."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")

LOOP = """
import os, random, signal, sys
import numpy as np
import msops as ms
from msops import nn, ops
from msops.common.interpreter import current

work, count = sys.argv[1], int(sys.argv[2])
ms.set_context(mode=ms.PYNATIVE_MODE if work == "pynative" else ms.GRAPH_MODE)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weights = ms.ParameterTuple(ms.Parameter(np.zeros(9000, "f")) for _ in range(4))

    def construct(self, x):
        return sum(ms.vmap(ops.neg)(w * x).sum() for w in self.weights)  # Each gradient is -1.


net, x = Net(), ms.Tensor(np.ones(9000, "f"))
optimizer = nn.SGD(net.trainable_params(), 1.0)
train = nn.TrainOneStepCell(net, optimizer)


def step():
    if work == "tracing":
        ms.jit(train)(x)  # It traces and plans, and then drops its kernels.
    else:
        train(x)


lost = []
sys.unraisablehook = lost.append
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.signal(signal.SIGINT, signal.default_int_handler)
step()
random.seed(0)
for _ in range(count):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, float(sys.argv[3])))
        while not lost:
            step()
    except KeyboardInterrupt:
        pass
    assert not lost, (lost[0].exc_value, lost[0].object)
    assert current.get() is None
    steps = optimizer.global_step.item()
    assert all((w.asnumpy() == steps).all() for w in net.weights)
step()
assert net.weights[0].asnumpy()[0] == steps + 1
"""


@pytest.mark.parametrize(
    ("work", "count", "longest_wait"),
    [("pynative", 1000, 0.003), ("graph", 1000, 0.001), ("tracing", 200, 0.02)],
)
def test_every_interrupt_arrives_and_leaves_whole_steps(work, count, longest_wait):
    command = [sys.executable, "-c", LOOP, work, str(count), str(longest_wait)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, "")
