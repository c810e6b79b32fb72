"""Optimizers that are changed between steps, moved along their schedule, or resumed."""

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, nn
from tests.released import optimizers as released
from tests.st.few_compiles import every_backend, reference_unless_named  # noqa: F401

pytestmark = pytest.mark.usefixtures("reference_unless_named")

GRADIENTS = np.float32([[1, -2], [3, 0.5], [-1, 4]])
KINDS = {
    "sgd": (nn.SGD, {"learning_rate": 0.5}),
    "damped": (nn.SGD, {"learning_rate": 0.5, "momentum": 0.75}),
    "momentum": (nn.Momentum, {"learning_rate": 0.5, "momentum": 0.75}),
    "adam": (nn.Adam, {"learning_rate": 0.5}),
}


def make(kind, **changes):
    cls, arguments = KINDS[kind]
    return cls([Parameter(np.float32([1, 2]), "w")], **{**arguments, **changes})


def train(step, optimizer):
    for gradient in GRADIENTS:
        step((Tensor(gradient),))
    return optimizer.parameters[0].tolist()


class Halving(nn.Cell):
    def construct(self, step):
        return 1 / (step.astype(ms.float32) + 2)


def scalar(value, dtype=np.float32):
    return Parameter(np.array(value, dtype), requires_grad=False)


@pytest.mark.parametrize(
    ("kind", "name", "assigned", "argument"),
    [
        *[(kind, "weight_decay", 0.25, 0.25) for kind in KINDS],
        *[(kind, "loss_scale", 4, 4) for kind in ("sgd", "momentum")],
        ("sgd", "weight_decay", Tensor(0.25), 0.25),
        ("sgd", "learning_rate", Tensor(0.25), 0.25),
        ("sgd", "learning_rate", scalar(0.25), 0.25),
        ("sgd", "learning_rate", scalar([0.25], np.float64), 0.25),
        ("sgd", "learning_rate", [1, 2, 3], [1, 2, 3]),
        ("sgd", "learning_rate", Tensor([1.0, 2.0, 3.0]), [1, 2, 3]),
        ("sgd", "learning_rate", Halving(), [1 / 2, 1 / 3, 1 / 4]),
        ("damped", "momentum", scalar(0.5), 0.5),
        ("damped", "dampening", 0.5, 0.5),
        ("damped", "nesterov", True, True),
        ("momentum", "momentum", scalar(0.5, np.float64), 0.5),
        ("momentum", "momentum", Tensor(0.5), 0.5),
        ("momentum", "use_nesterov", True, True),
        ("adam", "beta1", 0.5, 0.5),
        ("adam", "beta2", Tensor(0.5), 0.5),
        ("adam", "eps", 0.5, 0.5),
        ("adam", "use_nesterov", True, True),
    ],
)
@pytest.mark.parametrize("how", ["pynative", "jit", "closure"])
def test_an_assigned_setting_acts_as_the_argument_does(how, kind, name, assigned, argument):
    optimizer, wanted, unchanged = make(kind), make(kind, **{name: argument}), make(kind)
    step = {
        "pynative": optimizer,
        "jit": ms.jit(optimizer, fullgraph=True),
        "closure": ms.jit(lambda gradients: optimizer(gradients), fullgraph=True),
    }[how]
    fresh = {key: p.value() for key, p in optimizer.parameters_dict().items()}
    train(step, optimizer)  # So that the graph exists.
    ms.load_param_into_net(optimizer, fresh)
    setattr(optimizer, name, assigned)
    assert train(step, optimizer) == train(wanted, wanted) != train(unchanged, unchanged)


def test_a_number_replaces_a_schedule(mode):
    optimizer = make("sgd", learning_rate=[9.0])
    optimizer.learning_rate = 0.5
    assert train(optimizer, optimizer) == [-0.5, 0.75]


def test_replaced_state_is_used(mode):
    optimizer = make("momentum")
    optimizer((Tensor([8.0, 8.0]),))
    optimizer.moments = optimizer.parameters.clone("moments", "zeros")
    optimizer((Tensor([2.0, 2.0]),))
    assert optimizer.parameters[0].tolist() == [-4, -3]


def test_assigned_decay_spares_what_the_argument_spares(mode):
    a, b, gamma = (Parameter([1.0], name) for name in ("a", "b", "gamma"))
    plain = nn.SGD([a, gamma], 0.5)
    grouped = nn.SGD([{"params": [a]}, {"params": [b], "weight_decay": 0.5}], 0.5)
    for optimizer in (plain, grouped):
        optimizer.weight_decay = 1
        optimizer((Tensor([0.0]),) * 2)
    assert (a.item(), b.item(), gamma.item()) == (0.25, 0.75, 1)


@pytest.mark.parametrize(
    ("kind", "name", "value", "error"),
    [
        ("sgd", "momentum", 0.9, ValueError),
        ("sgd", "momentum", scalar(0.9), TypeError),
        ("sgd", "dampening", 0.5, ValueError),
        ("sgd", "nesterov", True, ValueError),
        ("sgd", "weight_decay", -1, ValueError),
        ("sgd", "weight_decay", scalar(0.1), TypeError),
        ("sgd", "loss_scale", 0, ValueError),
        ("sgd", "learning_rate", "fast", TypeError),
        ("sgd", "learning_rate", [], ValueError),
        ("sgd", "parameters", ms.ParameterTuple([]), ValueError),
        ("momentum", "momentum", np.float32(0.5), TypeError),
        ("momentum", "moments", ms.ParameterTuple([]), ValueError),
        ("adam", "global_step", None, TypeError),
        ("adam", "beta1", 1.0, ValueError),
        ("adam", "use_nesterov", "no", TypeError),
        ("adam", "use_amsgrad", True, NotImplementedError),
    ],
)
def test_a_refused_setting_is_named_and_changes_nothing(kind, name, value, error):
    optimizer, untouched = make(kind), make(kind)
    with pytest.raises(error, match=name):
        setattr(optimizer, name, value)
    assert train(optimizer, optimizer) == train(untouched, untouched)


def test_a_default_that_every_group_overrides_is_refused():
    optimizer = nn.SGD([{"params": [Parameter([1.0], "w")], "lr": 0.5, "weight_decay": 0.1}])
    for name in ("learning_rate", "weight_decay"):
        with pytest.raises(ValueError, match="every group has its own"):
            setattr(optimizer, name, Tensor(0.25))


def test_an_optimizer_of_the_users_own_keeps_its_attributes():
    class Own(nn.Optimizer):
        def construct(self, gradients):
            self.parameters[0].set_data(self.parameters[0] - self.get_lr() * gradients[0])

    optimizer = Own(0.5, [Parameter([1.0, 2.0], "w")])
    optimizer.weight_decay = (0.1, 0.2)
    assert train(optimizer, optimizer) == [-0.5, 0.75]


def test_get_lr_gives_each_parameter_its_groups_rate():
    a, b, c = (Parameter([0.0], name) for name in "abc")
    optimizer = nn.SGD([{"params": [a, b], "lr": [0.5, 0.25]}, {"params": [c]}], 2.0)
    optimizer((Tensor([1.0]),) * 3)
    assert [rate.item() for rate in optimizer.get_lr()] == [0.25, 0.25, 2]
    assert nn.SGD([{"params": [a], "weight_decay": 0.5}], 2.0).get_lr().item() == 2


@pytest.mark.parametrize(("kind", "changes"), [("adam", {}), ("damped", {"dampening": 0.5})])
@pytest.mark.parametrize("by_loading", [False, True])
@every_backend
def test_global_step_moves_only_the_schedule(backend, mode, kind, changes, by_loading):
    moved = make(kind, learning_rate=[9] * 50 + [0.5, 0.25, 1], **changes)
    fresh = make(kind, learning_rate=[0.5, 0.25, 1], **changes)
    if by_loading:
        with pytest.warns(UserWarning, match="update_count"):
            ms.load_param_into_net(moved, {"global_step": np.int32([50])})
    else:
        moved.global_step.set_data(50)
    assert train(moved, moved) == train(fresh, fresh)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("run", released.RUNS)
def test_a_released_checkpoint_resumes_to_the_bit(mode, run):
    saved, optimizer = released.build(run)
    before, after = (ms.load_checkpoint(released.FOLDER / f"{run}_{n}.ckpt") for n in (3, 6))
    assert ms.load_param_into_net(saved, before) == ([], [])
    with ms.use_backend("reference"):
        released.train(optimizer, range(3, 6))
    wanted, _ = released.build(run)
    ms.load_param_into_net(wanted, after)
    assert [p.tolist() for p in saved.get_parameters()] == [
        p.tolist() for p in wanted.get_parameters()
    ]
    assert optimizer.global_step.item() == 6


def test_a_saved_count_is_not_replaced_by_the_step(tmp_path):
    first, resumed = make("adam"), make("adam")
    first.global_step.set_data(50)
    train(first, first)
    ms.save_checkpoint(first, tmp_path / "adam.ckpt")
    ms.load_checkpoint(tmp_path / "adam.ckpt", resumed)
    assert (resumed.global_step.item(), resumed.update_count.item()) == (53, 3)
