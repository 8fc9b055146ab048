"""Server optimisers through the command line, one process a round, against float64 formulas."""

import ml_dtypes
import numpy as np
import pytest

from tests.harness import aggregate, refused

STATE = ("--state", "state")


def sgd(g, m, v, t):
    m = 0.8 * m + g
    return 0.5 * m, m, v


def nesterov(g, m, v, t):
    m = 0.8 * m + g
    return g + 0.8 * m, m, v


def adam(g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
    return 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 0.01), m, v


def yogi(g, m, v, t):
    v = 1e-6 if t == 1 else v
    m, v = 0.9 * m + 0.1 * g, v + 0.001 * np.sign(g**2 - v) * g**2
    return 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-3), m, v


def adagrad(g, m, v, t):
    v = v + g**2
    return 0.1 * g / (np.sqrt(v) + 1e-10), m, v


FORMULAS = {
    "sgd(learning_rate=0.5, momentum=0.8)": sgd,
    "sgd(momentum=0.8, nesterov=true)": nesterov,
    "adam(learning_rate=0.1, beta2=0.99, epsilon=0.01)": adam,
    "yogi(learning_rate=0.1)": yogi,
    "adagrad(learning_rate=0.1)": adagrad,
}


@pytest.mark.parametrize(("dtype", "slack"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("spec", FORMULAS)
def test_rounds_follow_the_formulas(tmp_path, spec, dtype, slack):
    random = np.random.default_rng(0)
    model, m, v = random.normal(size=16391).astype(dtype), 0, 0
    for t in range(1, 5):
        deltas = (random.normal(size=(3, model.size)) * 10.0 ** (1 - t)).astype(dtype)
        step, m, v = FORMULAS[spec](-deltas.astype(float).mean(0), m, v, t)
        want = model - step
        result = aggregate(tmp_path, f"mean | {spec}", deltas, "--deltas", *STATE, base=model)
        model = result.value["x"]
        np.testing.assert_allclose(model, want, atol=slack, rtol=0)


def test_plain_sgd_is_the_reducer_and_needs_no_state(tmp_path):
    clients = [[1, 8], [2, 4], [9, 6]]
    assert list(aggregate(tmp_path, "median | sgd", clients, base=[0, 2]).value["x"]) == [2, 6]
    half = aggregate(tmp_path, "median | sgd(learning_rate=0.5)", clients, base=[0, 2])
    assert list(half.value["x"]) == [1, 4]


def test_statistics_and_counters_go_around(tmp_path):
    def model(weight, variance, count):
        half = np.array([weight], ml_dtypes.bfloat16)
        return {"bn.running_var": [variance], "bn.count": np.int64(count), "w": half, "z": [5]}

    spec, base = "mean | adam(learning_rate=0.125)", model(1, 0.05, 3)
    value = aggregate(tmp_path, spec, [model(2, 0.01, 7)], *STATE, base=base).value
    np.testing.assert_allclose(value["bn.running_var"], 0.01, rtol=1e-6)
    assert (value["bn.count"], value["w"], value["z"]) == (7, 1.125, 5)


def test_a_step_that_is_not_finite_changes_nothing(tmp_path):
    spec = "mean | adam(learning_rate=0.1)"
    aggregate(tmp_path, spec, [[1]], *STATE, base=[0])
    before = (tmp_path / "state").read_bytes()
    assert "not finite in tensor 'x'" in refused(tmp_path, spec, [[1e30]], *STATE, base=[0])
    assert (tmp_path / "state").read_bytes() == before
    assert "'x'" in refused(tmp_path, "mean | sgd(learning_rate=1e30)", [[1e30]], base=[0])


def test_a_skipped_client_leaves_no_trace_in_the_moments(tmp_path):
    spec, good = "mean | sgd(momentum=0.5)", np.ones(40000, np.float32)
    bad = np.append(good[1:] * 9, np.float32("nan"))
    for clients, want in [([good], 1), ([good, bad], 1.5), ([good], 1.75)]:
        result = aggregate(tmp_path, spec, clients, *STATE, "--bad-clients=skip", base=good * 0)
        assert (result.value["x"] == want).all()


def test_rates_may_change_between_rounds(tmp_path):
    for options, want in [
        ("momentum=0.5", 1),
        ("momentum=0.25, learning_rate=2", 2.5),
    ]:
        result = aggregate(tmp_path, f"mean | sgd({options})", [[1]], *STATE, base=[0])
        assert result.value["x"] == want


def test_steps_need_a_base_and_moments_need_state(tmp_path):
    assert "base" in refused(tmp_path, "mean | sgd", [[1]], status=2)
    assert "state" in refused(tmp_path, "mean | yogi(learning_rate=1)", [[1]], base=[0], status=2)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("adam", "learning_rate"),
        ("adagrad(learning_rate=-1)", "learning_rate"),
        ("adam(learning_rate=1, beta2=1)", "beta2"),
        ("sgd(momentum=1)", "momentum"),
        ("sgd(nesterov=true)", "momentum"),
    ],
)
def test_bad_specs(tmp_path, step, named):
    assert named in refused(tmp_path, f"mean | {step}", [[1]], *STATE, base=[0], status=2)
