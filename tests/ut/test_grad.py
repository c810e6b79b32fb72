from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, nn, ops


def values(tree):
    return tuple(map(values, tree)) if isinstance(tree, tuple) else tree.tolist()


class Affine(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w, self.b = Parameter([2.0, 3.0]), Parameter([1.0, 1.0])

    def construct(self, x, y):
        return x * self.w * y + self.b


X, Y = Tensor([1.0, 2.0]), Tensor([5.0, 7.0])
DX, DY, DW, DB = [10, 21], [2, 6], [5, 14], [1, 1]


def test_positions_and_weights(mode):
    net = Affine()
    weights = net.trainable_params()
    assert values(ms.grad(net)(X, Y)) == DX
    assert values(ms.grad(net, (0, 1))(X, Y)) == (DX, DY)
    assert values(ms.grad(net, None, weights)(X, Y)) == (DW, DB)
    assert values(ms.grad(net, None, net.w)(X, Y)) == DW
    assert values(ms.grad(net, 1, weights)(X, Y)) == (DY, (DW, DB))
    assert values(ms.value_and_grad(net)(X, Y)) == ([11, 43], DX)


def test_every_form_of_grad_operation(mode):
    net = Affine()
    weights = ms.ParameterTuple(net.trainable_params())
    assert values(ops.GradOperation()(net)(X, Y)) == DX
    assert values(ops.GradOperation(get_all=True)(net)(X, Y)) == (DX, DY)
    assert values(ops.GradOperation(get_by_list=True)(net, weights)(X, Y)) == (DW, DB)
    assert values(ops.GradOperation(True, True)(net, weights)(X, Y)) == ((DX, DY), (DW, DB))
    seeded = ops.GradOperation(sens_param=True)(net)
    assert values(seeded(X, Y, Tensor([2.0, 0.0]))) == [20, 0]
    assert values(seeded(X, Y, sens=Tensor([0.0, 1.0]))) == [0, 21]
    with pytest.raises(ValueError, match=r"'sens' must be of the output's shape \(2,\)"):
        seeded(X, Y, Tensor([1.0]))


def test_auxiliary_outputs_take_no_part(mode):
    gradient, (aux,) = ms.grad(lambda x: (x * x, x * 100), has_aux=True)(X)
    assert (values(gradient), values(aux)) == ([2, 4], [100, 200])
    assert values(ms.grad(lambda x: (x * x, x * 100))(X)) == [102, 104]


def test_nested_gradients_do_not_mix(mode):
    assert values(ms.grad(ms.grad(lambda x: x * x * x))(X)) == [6, 12]
    assert values(ms.grad(lambda x: x * ms.grad(lambda y: x + y)(x))(X)) == [1, 1]
    assert values(ms.grad(lambda x: x * X)(X)) == [1, 2]


def test_unused_and_integer_inputs_get_zeros(mode):
    index = Tensor([1, 1])
    gradients = ms.grad(lambda x, i, y: ops.gather(x, i, 0), (0, 1, 2))(X, index, Y)
    assert values(gradients) == ([0, 2], [0, 0], [0, 0])


def test_stop_gradient_and_copying_constructor(mode):
    assert values(ms.grad(lambda x: x * ops.stop_gradient(x))(X)) == [1, 2]
    assert values(ms.grad(lambda x: Tensor(x, ms.float64) * 3)(X)) == [3, 3]


def test_operator_without_a_gradient_is_an_error_not_a_zero(mode):
    with pytest.raises(RuntimeError, match="'BartlettWindow': it has no gradient"):
        ms.grad(ops.bartlett_window)(Tensor(4))
    assert values(ms.grad(lambda x: x * ops.bartlett_window(2))(X)) == [0, 1]


def test_writes_do_not_reach_what_the_tape_saved(mode):
    weight, factor = Parameter([2.0, 3.0]), Tensor([4.0, 5.0])

    def fn(x):
        y = x * weight
        ops.assign(weight, Y)
        return y

    assert values(ms.grad(fn)(X)) == [2, 3]
    assert values(weight) == [5, 7]

    def write_after_use(x):
        scale = x * 0 + factor
        y = x * scale
        scale[0] = 100.0
        return y

    assert values(ms.grad(write_after_use)(X)) == [4, 5]


def test_write_to_shared_memory_is_seen_outside_but_not_by_the_tape():
    array = np.array([4.0, 5.0], np.float32)
    factor = Tensor.from_numpy(array)

    def fn(x):
        y = x * factor
        factor[0] = 100.0
        return y

    assert values(ms.grad(fn)(X)) == [4, 5]
    assert array.tolist() == [100, 5]


def test_gradients_own_their_memory(mode):
    dx, dy = ms.grad(lambda x, y: (x + y).sum(), (0, 1))(X, Y)
    dx[0] = 9.0
    assert (values(dx), values(dy)) == ([9, 1], [1, 1])


def test_vmap_axes_and_nesting(mode):
    a = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    b = np.arange(4, dtype=np.float32)
    result = ms.vmap(lambda x, y: x * y, in_axes=(1, None), out_axes=-1)(a, Tensor(b))
    np.testing.assert_array_equal(result.asnumpy(), (a * b).transpose(0, 2, 1))
    outer = ms.vmap(ms.vmap(lambda x, y: x * y, (None, 0)), (0, None))(Tensor(b[1:]), Tensor(b))
    np.testing.assert_array_equal(outer.asnumpy(), np.outer(b[1:], b))
    assert values(ms.vmap(lambda x: Y)(Tensor(b[:3]))) == [[5, 7]] * 3


def test_vmap_and_grad_compose(mode):
    net, rows = Affine(), Tensor([[1.0, 2.0], [3.0, 4.0]])
    per_item = ms.vmap(ms.grad(net, None, net.w), (0, None))(rows, Y)
    assert values(per_item) == [[5, 14], [15, 28]]
    assert values(ms.grad(ms.vmap(net, (0, None)), None, net.w)(rows, Y)) == [20, 42]


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: ms.grad(3), TypeError, "'fn' must be a function"),
        (lambda: ms.grad(abs, None), ValueError, "'grad_position' must be given"),
        (lambda: ms.grad(abs, 1)(X), ValueError, "'grad_position' must be below the number"),
        (lambda: ms.grad(abs, 0, [X]), TypeError, "'weights' must be of type Parameter"),
        (lambda: ms.grad(lambda x: 1.0)(X), TypeError, "must be a Tensor"),
        (lambda: ms.grad(abs, has_aux=True)(X), ValueError, "several outputs"),
        (lambda: ms.vmap(ops.add)(X, Tensor([1.0])), ValueError, r"sizes \[2, 1\]"),
        (lambda: ms.vmap(abs, 1)(X), ValueError, "'in_axes' must be an int from -1 to 0"),
        (lambda: ms.vmap(abs, (0, 0))(X), ValueError, "sequence of 1"),
        (lambda: ms.vmap(abs, 0, None)(X), ValueError, "depends on the batch"),
        (lambda: ms.vmap(bool)(X), RuntimeError, "different value for each item"),
    ],
)
def test_bad_use_is_named(make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_a_frozen_weight_has_no_gradient(mode):
    net = nn.Dense(2, 1)
    gradient = ms.grad(net, None, net.trainable_params())
    assert values(gradient(Tensor([4.0, 5.0]))) == ([[4, 5]], [1])
    net.weight.requires_grad = False
    assert values(gradient(Tensor([4.0, 5.0]))) == ([[0, 0]], [1])


def test_get_by_list_defaults_to_the_cells_parameters(mode):
    gradient = ops.GradOperation(get_by_list=True)(nn.Dense(2, 1))
    assert values(gradient(Tensor([4.0, 5.0]))) == ([[4, 5]], [1])


def test_complex_gradients_pass_only_where_no_conjugate_is_needed(mode):
    z = Tensor([1 + 2j, 3j])
    assert ms.grad(lambda z: ops.pad(z, (1, 1)) + z[0])(z).tolist() == [5, 1]
    with pytest.raises(TypeError, match="'Mul' on Complex"):
        ms.grad(lambda z: z * z)(z)


def test_a_bound_of_arange_is_not_a_silent_constant():
    with pytest.raises(RuntimeError, match="bound of 'arange'"):
        ms.grad(lambda start: ops.arange(start, 3.0))(Tensor(1.0))
    constant = ms.grad(lambda start: ops.arange(ops.stop_gradient(start), 3.0) * start)
    assert constant(Tensor(1.0)).item() == 3


def test_vmap_names_an_operator_whose_items_differ_in_shape():
    with pytest.raises(ValueError, match="'result of Unique' must be of one shape for every item"):
        ms.vmap(ops.Unique())(Tensor([[1, 1], [1, 2]]))


def test_a_followed_tensor_cannot_slip_into_another_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="another thread"):
        ms.grad(lambda x: pool.submit(ops.square, x).result() + x)(X)
