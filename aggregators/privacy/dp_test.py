"""dp_mean, distributed_dp and their ledger, through the command line."""

import math

import numpy as np
import pytest

from tests.harness import aggregate, refused

STATE = ("--state", "state")
QUIET = 1e-7


def dp(name="dp_mean", **given):
    fields = {"clip": 1, "noise_multiplier": 1, "clients_per_round": 4, "delta": 1e-5} | given
    return f"{name}({', '.join(f'{k}={v}' for k, v in fields.items() if v is not None)})"


def gaussian_epsilon(multipliers, delta=1e-5, orders=None):
    orders = np.arange(1.01, 300, 0.001) if orders is None else orders
    cost = orders * sum(1 / (2 * z * z) for z in multipliers)
    return (cost + np.log1p(-1 / orders) - np.log(delta * orders) / (orders - 1)).min()


def tail(x):
    return math.erfc(x / math.sqrt(2)) / 2


@pytest.mark.parametrize("name", ["dp_mean", "distributed_dp"])
def test_clips_whole_clients_and_divides_by_the_configured_count(tmp_path, name):
    rng = np.random.default_rng(0)
    flat = rng.normal(size=(4, 20003)) * np.array([[1e-3], [1], [1e30], [0]])
    clients = [{"a": row[:20000].astype(np.float32), "b": row[20000:]} for row in flat]
    spec = dp(name, clip=2, noise_multiplier=QUIET, clients_per_round=5)
    result = aggregate(tmp_path, spec, clients).value
    clipped = flat * 2 / np.maximum(2, np.linalg.norm(flat, axis=1, keepdims=True))
    np.testing.assert_allclose(np.r_[result["a"], result["b"]], clipped.sum(0) / 5, atol=2e-5)


@pytest.mark.parametrize("size", [1, 3000, 50000])
def test_no_client_moves_the_sum_by_more_than_the_clip(tmp_path, size):
    client = np.random.default_rng(size).lognormal(size=size) * 1e3
    spec = dp(noise_multiplier=0, clients_per_round=1)
    done = aggregate(tmp_path, spec, [client])
    assert 1 - 1e-5 < np.linalg.norm(done.value["x"]) <= 1
    assert done.measured("epsilon") is None and "no epsilon holds" in done.summary


@pytest.mark.parametrize(
    "name, deviation",
    # Distributed noise is sized for 10 - 1 dropout - 1 colluder, and here all 10 add theirs.
    [("dp_mean", 1.5 * 2 / 10), ("distributed_dp", 1.5 * 2 / 10 * math.sqrt(10 / 8))],
)
def test_noise_is_gaussian_fresh_and_of_the_stated_size(tmp_path, name, deviation):
    spec = dp(name, clip=2, noise_multiplier=1.5, clients_per_round=10)
    clients = [np.zeros(2**18, np.float16)] * 10
    first, second = (aggregate(tmp_path, spec, clients, "--seed=1") for _ in range(2))
    assert first.measured("noise_deviation") == pytest.approx(deviation, rel=0.005)
    a, b = (
        done.value["x"].astype(float) / first.measured("noise_deviation")
        for done in (first, second)
    )
    assert abs(a.std() - 1) < 0.01
    for x in (-3, -1, 0, 2, 3.5):
        assert abs((a > x).mean() - tail(x)) < 6 * math.sqrt(tail(x) * tail(-x) / a.size)
    for other in (b, np.roll(a, 1), np.roll(a, 16384)):
        assert abs((a * other).mean()) < 6 / math.sqrt(a.size)


def test_an_audit_with_canaries_stays_under_the_claimed_epsilon(tmp_path):
    """Each round is a trial. The canary is huge, so only clipping and noise stand in the way."""
    trials, delta = 60, 1e-5

    def audit(multiplier):
        spec = dp(noise_multiplier=multiplier, clients_per_round=1)
        seen = [
            [aggregate(tmp_path, spec, [[0], *canary]) for _ in range(trials)]
            for canary in ([], [[1e6]])
        ]
        false, true = (sum(done.value["x"][0] > 0.5 for done in world) for world in seen)
        lower = 1 - upper_rate(trials - true, trials) - delta
        return math.log(max(lower, 1e-9) / upper_rate(false, trials)), seen[0][0].measured(
            "epsilon"
        )

    found, claimed = audit(4)
    assert found < claimed < 1.1
    # The audit has the power to tell: with a hundredth of the noise, it passes that claim.
    assert audit(0.04)[0] > claimed


def upper_rate(hits, trials, risk=1e-5):
    """Clopper and Pearson's upper bound."""
    rates = np.linspace(0, 1, 2001)
    cdf = sum(
        math.comb(trials, k) * rates**k * (1 - rates) ** (trials - k) for k in range(hits + 1)
    )
    return rates[cdf > risk].max()


def test_the_ledger_adds_up_rounds_and_changed_settings(tmp_path):
    alone = aggregate(tmp_path, dp(noise_multiplier=0.7), [[1]])
    assert "this round alone" in str(alone.report["notes"])
    spent = []
    for multiplier in (0.7, 0.7, 5):
        spent.append(multiplier)
        done = aggregate(tmp_path, dp(noise_multiplier=multiplier, clip=multiplier), [[1]], *STATE)
        assert done.measured("epsilon") == pytest.approx(gaussian_epsilon(spent), rel=1e-6)
    assert "all 3 rounds" in done.summary
    assert "refund" in refused(tmp_path, dp(delta=1e-3), [[1]], *STATE, status=2)


@pytest.mark.parametrize("name", ["dp_mean", "distributed_dp"])
def test_the_round_that_would_pass_the_budget_is_refused(tmp_path, name):
    spec, clients = dp(name, noise_multiplier=2, max_epsilon=3.5), [[1]] * 4
    assert "--state" in refused(tmp_path, spec, clients, status=2)
    for _ in range(2):
        assert aggregate(tmp_path, spec, clients, *STATE).measured("epsilon") <= 3.5
    ledger = (tmp_path / "state").read_bytes()
    assert "max_epsilon=3.5" in refused(tmp_path, spec, clients, *STATE)
    assert (tmp_path / "state").read_bytes() == ledger


def test_a_round_without_noise_spends_everything_for_good(tmp_path):
    aggregate(tmp_path, dp(noise_multiplier=0), [[1]], *STATE)
    assert aggregate(tmp_path, dp(), [[1]], *STATE).measured("epsilon") is None
    assert "budget is spent" in refused(tmp_path, dp(max_epsilon=1e9), [[1]], *STATE)


def test_sampling_gives_only_a_second_conditional_figure(tmp_path):
    plain = aggregate(tmp_path, dp(), [[1]], *STATE)
    assert "epsilon_if_sampled" not in str(plain.report)
    late = aggregate(tmp_path, dp(population=4000), [[1]], *STATE)
    assert late.measured("epsilon") == pytest.approx(gaussian_epsilon([1, 1]), rel=1e-6)
    assert (
        plain.measured("epsilon") < late.measured("epsilon_if_sampled") < late.measured("epsilon")
    )
    assert "in secret" in late.summary


def test_only_noised_values_are_released(tmp_path):
    def model(x):
        return {"w": [x], "bn.running_var": [x], "steps": np.int64(x), "mask": [0.0]}

    done = aggregate(tmp_path, f"zero(norm=50) | {dp()}", [model(9), model(99)], base=model(2))
    assert (done.value["bn.running_var"], done.value["steps"]) == (2, 2)
    assert "keep the base's values" in done.summary
    assert not done.report["measurements"].get("zero")
    assert not any("count" in name for name in done.report["measurements"]["dp_mean"])
    assert done.report["diagnostics"]["zero"]["zeroed_count"] == 1
    assert done.report["diagnostics"]["dp_mean"]["clipped_count"] == 1
    assert {"accepted", "total_weight", "diagnostics"} <= set(done.report["operator_only"])
    assert aggregate(tmp_path, dp(), [model(9)]).value["steps"] == 0
    # An infinity that only the clients have would be a release without noise.
    assert "not finite" in refused(tmp_path, dp(), [[1, -np.inf]] * 3)


def test_the_adaptive_norm_shares_the_budget(tmp_path):
    clients = [[0.05], [1], [1], [1]]
    spec = dp(clip=None, adaptive="{count_noise=1}", noise_multiplier=1.2)
    done = aggregate(tmp_path, spec, clients, "--state", "other")
    assert done.measured("noise_deviation") == pytest.approx(1.5 * 0.1 / 4)
    assert done.measured("epsilon") == pytest.approx(gaussian_epsilon([1.2]), rel=1e-6)

    def second_norm(count_noise, state):
        adaptive = f"{{count_noise={count_noise}}}"
        spec = dp(clip=None, adaptive=adaptive, noise_multiplier=QUIET)
        aggregate(tmp_path, spec, clients, "--state", state)
        return aggregate(tmp_path, spec, clients, "--state", state).measured("clipping_norm")

    assert second_norm(QUIET, "quiet") == pytest.approx(0.1 * math.exp(0.2 * 0.25), rel=1e-4)
    assert len({second_norm(0.3, f"noisy{i}") for i in range(3)}) > 1


def test_the_preset_is_adaptive_dp_mean_alone(tmp_path):
    spec = "private(noise_multiplier=0.5, clients_per_round=100, delta=1e-6)"
    done = aggregate(tmp_path, spec, [[1]], *STATE)
    assert done.report["spec"].startswith("dp_mean(") and done.measured("clipping_norm") == 0.1
    assert done.measured("epsilon") == pytest.approx(gaussian_epsilon([0.5], 1e-6), rel=1e-6)


def test_distributed_noise_costs_what_gaussian_noise_does_and_needs_its_clients(tmp_path):
    spec = dp("distributed_dp", clients_per_round=10)
    done = aggregate(tmp_path, spec, [[1]] * 9)
    whole = gaussian_epsilon([1], orders=np.arange(2.0, 99))
    assert whole <= done.measured("epsilon") < whole * 1.001
    assert "hides nothing" in done.summary
    for count in (8, 11):
        assert "sized for 9 to 10 clients" in refused(tmp_path, spec, [[1]] * count)


@pytest.mark.parametrize("name", ["dp_mean", "distributed_dp"])
def test_weights_are_refused(tmp_path, name):
    assert "weights" in refused(tmp_path, dp(name), [[1]] * 4, weights=[1, 2, 3, 4], status=2)


@pytest.mark.parametrize(
    "spec, cause",
    [
        (dp(clip=None), "clip="),
        (dp(noise_multiplier=None), "noise_multiplier="),
        (dp(clients_per_round=None), "clients_per_round="),
        (dp(delta=None), "delta="),
        ("private", "noise_multiplier="),
        (dp("distributed_dp", clip=None), "clip="),
        (dp(clip="inf"), "clip must"),
        (dp(noise_multiplier=-1), "noise_multiplier must"),
        (dp(delta=1), "delta must"),
        (dp(max_epsilon=0), "max_epsilon must"),
        (dp(population=3), "population must"),
        (dp(clip=None, adaptive="{}"), "use up the budget"),
        (dp("distributed_dp", bits=12), "too few"),
        (dp("distributed_dp", clients_per_round=2), "would expose"),
    ],
)
def test_bad_configs(tmp_path, spec, cause):
    assert cause in refused(tmp_path, spec, [[1]], *STATE, status=2)
