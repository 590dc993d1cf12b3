"""A network's layers in a plain function, as cooperative vectors and as loops."""

import drjit as dr
import numpy as np
import pytest
from support import assert_close, check, load, tracked

from slang2drjit import grad
from slang2drjit.runtime.functions import layers

SOURCE = """
import slang2drjit.mlp;
typealias Net = MLP<2, 3, 1, 2, Activation.Tanh>;
float field(Net net, float2 p) { return net.eval({ p.x, p.y })[0]; }
float either(Net a, Net b, bool first, float2 p) { return field(first ? a : b, p); }
float sometimes(Net net, float2 p) { return p.x > 0 ? field(net, log(p)) : 0; }
float marched(Net net, float2 p, int n)
{
    for (int i = 0; i < n; i++) p.x += field(net, p);
    return p.x;
}
float frozen(no_diff Net net, float2 p) { return field(net, p); }
float wide(MLP<16, 64, 3> net, float x[16]) { return net.eval(x)[1]; }
"""
RNG = np.random.default_rng(0)
WEIGHTS, OTHERS = RNG.standard_normal((2, 25)).astype(np.float32) * 0.7
POINTS = np.array([[0.3, -0.4, 1.1, 0.8, 0.1], [0.5, 0.2, 0.9, 1.4, 0.6]])


def network(weights, x, sizes, activation):
    for layer, rows in enumerate(sizes):
        matrix, bias, weights = np.split(weights, [rows * len(x), rows * (len(x) + 1)])
        x = matrix.reshape(rows, -1) @ x + bias[:, None]
        x = activation(x) if layer < len(sizes) - 1 else x
    return x


def field(weights, p):
    return network(weights, p, (3, 3, 1), np.tanh)[0]


def gradient(weights, p):
    """By a complex step, which is exact enough to take differences of."""
    return np.array([field(weights, p + 1e-20j * axis[:, None]).imag * 1e20 for axis in np.eye(2)])


@pytest.fixture(params=["as the device does", "as loops"])
def module(request, monkeypatch):
    if request.param == "as loops":
        monkeypatch.setattr(layers, "has_cooperative_vectors", lambda _: False)
    return load(SOURCE)


def test_a_network_and_its_gradient_in_the_input(ad, module):
    check(module.field, field, ad.Float(WEIGHTS), ad.Array2f(POINTS))
    check(grad(module.field, "p"), gradient, ad.Float(WEIGHTS), ad.Array2f(POINTS))


def test_one_lane(ad, module):
    check(module.field, field, ad.Float(WEIGHTS), ad.Array2f(POINTS[:, :1]))


def test_an_eikonal_loss_within_a_switch(ad, module):
    def normals(weights, p):
        def target(p):
            return dr.squared_norm(grad(module.field, "p")(weights, p))

        return dr.switch(ad.UInt(0, 1, 0, 0, 1), [target, lambda p: p.x], p)

    def oracle(weights, p):
        return np.where([0, 1, 0, 0, 1], p[0], np.sum(gradient(weights, p) ** 2, axis=0))

    check(normals, oracle, ad.Float(WEIGHTS), ad.Array2f(POINTS), modes=["backward"])


def test_a_network_that_is_chosen_at_run_time(ad, module):
    first = POINTS[0] > 0.5
    check(
        lambda a, b, p: module.either(a, b, ad.Bool(first), p),
        lambda a, b, p: np.where(first, field(a, p), field(b, p)),
        ad.Float(WEIGHTS),
        ad.Float(OTHERS),
        ad.Array2f(POINTS),
    )


def test_lanes_that_skip_it_add_nothing_even_from_a_nan(ad, module):
    def oracle(weights, p):
        return np.where(p[0] > 0, field(weights, np.log(np.abs(p))), 0)

    check(module.sometimes, oracle, ad.Float(WEIGHTS), ad.Array2f(POINTS))


def test_within_a_loop_with_no_bound(ad, module):
    counts = np.array([0, 1, 2, 3, 40])

    def oracle(weights, p):
        p = p.copy()
        for i in range(counts.max()):
            p[0] += np.where(i < counts, field(weights, p), 0)
        return p[0]

    def function(weights, p):
        return module.marched(weights, p, ad.Int(counts))

    check(function, oracle, ad.Float(WEIGHTS * 0.3), ad.Array2f(POINTS))


def test_no_diff_weights(ad, module):
    weights, p = tracked(ad.Float(WEIGHTS)), tracked(ad.Array2f(POINTS))
    dr.backward(module.frozen(weights, p))
    assert_close(dr.grad(p), gradient(WEIGHTS, POINTS))
    assert not dr.grad(weights).numpy().any()


def test_under_freeze(ad, module):
    @dr.freeze
    def step(weights, p):
        dr.backward(y := module.field(tracked(weights), p))
        return dr.detach(y), dr.grad(weights)

    for values in (WEIGHTS, OTHERS, 2 * WEIGHTS):
        y, found = step(ad.Float(values.tolist()), ad.Array2f(POINTS.tolist()))
        assert_close(y, field(values, POINTS))
        steps = (values + 1e-20j * axis for axis in np.eye(len(values)))
        assert_close(found, [field(x, POINTS).imag.sum() * 1e20 for x in steps])
    assert step.n_recordings == 1


def test_a_wide_network_is_not_unrolled(ad, module):
    values, x = RNG.standard_normal(5443) / 8, RNG.standard_normal((16, 7))
    weights = tracked(ad.Float(values))
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        dr.kernel_history()
        y = module.wide(weights, [ad.Float(row) for row in x])
        dr.backward(y)
        found = dr.grad(weights).numpy()
        kernels = dr.kernel_history([dr.KernelType.JIT])
    assert max(kernel["operation_count"] for kernel in kernels) < len(values)

    def oracle(weights):
        return network(weights, x, (64, 64, 3), lambda h: h * (h.real > 0))[1]

    direction = RNG.standard_normal(len(values))
    assert_close(y, oracle(values))
    assert found @ direction == pytest.approx(
        oracle(values + 1e-20j * direction).imag.sum() * 1e20, 1e-3
    )


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_weights_that_are_still_being_written_and_share_a_gradient(ad, module, is_symbolic):
    """Rows go in packets through another array, which has to keep in step with the real one."""
    values, x = RNG.standard_normal(5443) / 8, RNG.standard_normal((16, 70))
    weights = ad.Float(np.ones(len(values)))
    dr.scatter(weights, ad.Float(values), dr.arange(ad.UInt, len(values)))
    dr.enable_grad(weights)
    dr.set_grad(weights, earlier := ad.Float(np.ones(len(values))))

    def both(x):
        return module.wide(weights, x) + module.wide(weights, [-row for row in x])

    rows = [ad.Float(row) for row in x]
    if is_symbolic:
        dr.eval(weights)
    dr.backward(dr.switch(dr.zeros(ad.UInt, 70), [both] * 2, rows) if is_symbolic else both(rows))

    def oracle(weights):
        return network(weights, np.hstack([x, -x]), (64, 64, 3), lambda h: h * (h.real > 0))[1]

    for direction in RNG.standard_normal((3, len(values))):
        slope = oracle(values + 1e-20j * direction).imag.sum() * 1e20
        assert (dr.grad(weights).numpy() - 1) @ direction == pytest.approx(slope, 1e-3)
    assert dr.all(earlier == 1)
