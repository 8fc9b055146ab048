import numpy as np

from tests.harness import aggregate, refused

CLIENTS = [{"fc.bias": [3], "fc.weight": [0, 4]}, {"fc.bias": [1], "fc.weight": [0, 0]}]


def values(outcome):
    return outcome.value["fc.bias"].tolist() + outcome.value["fc.weight"].tolist()


def test_each_branch_sees_only_its_tensors(tmp_path):
    got = aggregate(
        tmp_path, 'route(match="*.bias", to="clip(norm=2) | sum") | clip(norm=1) | mean', CLIENTS
    )
    assert values(got) == [3, 0, 0.5]
    assert [got.report["measurements"][s]["clipping_norm"] for s in ("clip", "clip_2")] == [2, 1]


def test_a_stage_before_the_route_sees_all_tensors(tmp_path):
    got = aggregate(
        tmp_path, 'clip(norm=2.5) | route(max_size=1, to="sum") | clip(norm=1) | mean', CLIENTS
    )
    assert values(got) == [2.5, 0, 0.5]


def test_a_branch_may_get_everything_or_integers_alone(tmp_path):
    assert values(aggregate(tmp_path, 'route(match="*", to="sum") | mean', CLIENTS)) == [4, 0, 4]
    clients = [{"x": [i], "n": np.int64(10 * i)} for i in (1, 2)]
    assert aggregate(tmp_path, 'route(match="x", to="sum") | mean', clients).value["n"] == 15
    assert aggregate(tmp_path, 'route(match="n", to="sum") | mean', clients).value["n"] == 30


def test_mistakes_are_named(tmp_path):
    assert "matches no tensor" in refused(
        tmp_path, 'route(match="*.bais", to="sum") | mean', CLIENTS, status=2
    )
    assert "did you mean 'mean'" in refused(
        tmp_path, 'route(match="*", to="maen") | mean', CLIENTS, status=2
    )
