"""Split rounds and broadcast, with the command line on the other end too."""

import pickle

import aggrex
import numpy as np
import pytest

from tests import harness

SPEC = "clip(norm=50) | drive | mean"


def models(count):
    rng = np.random.default_rng(count)
    return [{"layer": {"w": rng.standard_normal(100_000, np.float32)}} for _ in range(count)]


def w(model):
    return model["layer"]["w"]


def test_a_split_round_gives_the_one_process_bits():
    base, *clients = models(4)
    process = aggrex.Process(SPEC, like=base)
    round_ = process.prepare(process.initialize(), base=base, seed=5)
    for i, client in enumerate(clients[:2]):
        message = aggrex.encode(round_.announcement, client, client=i, weight=i + 1, base=base)
        assert len(message) < w(base).nbytes / 30
        round_.add_message(message)
    round_.add(clients[2], weight=3, client=2)
    expected = aggrex.aggregate(SPEC, clients, [1, 2, 3], base=base, seed=5)
    np.testing.assert_array_equal(w(round_.finish().value), w(expected.value))


def test_bad_messages_are_left_out():
    base, client = models(2)
    process = aggrex.Process(SPEC, like=base)
    stale = process.prepare(None, base=base).announcement
    round_ = process.prepare(None, base=base, seed=1, bad_clients="skip")

    def message(name, announcement=round_.announcement):
        return aggrex.encode(announcement, client, client=name, weight=1, base=base)

    round_.add_message(message("good"), client="impostor", weight=1)
    round_.add_message(message("heavy"), client="heavy", weight=9)
    round_.add_message(message("cut")[:-1], client="cut", weight=1)
    round_.add_message(message("late", stale), client="late", weight=1)
    round_.add_message(message("good"), client="good", weight=1)
    result = round_.finish()
    assert [c["id"] for c in result.rejected] == ["impostor", "heavy", "cut", "late"]
    expected = aggrex.aggregate(SPEC, [client], [1], ids=["good"], base=base, seed=1)
    np.testing.assert_array_equal(w(result.value), w(expected.value))
    with pytest.raises(aggrex.Error, match="base"):
        aggrex.encode(stale, client, client="a", base=client)


def test_the_command_line_encodes_for_python_with_the_same_client_state(tmp_path):
    (update,) = models(1)
    process = aggrex.Process("error_feedback | top_k(fraction=0.5) | mean", like=update)
    path = harness.save(tmp_path / "update.safetensors", {"layer.w": w(update)})
    kept, state, total = aggrex.ClientState(), process.initialize(), 0
    for step in range(4):
        round_ = process.prepare(state, deltas=True)
        sent = update if step == 0 else {"layer.w": np.zeros_like(w(update))}
        if step == 1:
            (tmp_path / "kept").write_bytes(kept.data)
            (tmp_path / "round").write_bytes(round_.announcement)
            options = ["--round", "round", "--client", "a", "--client-state", "kept", "-o", "sent"]
            harness.run("encode", *options, harness.save(path, sent), cwd=tmp_path)
            message = (tmp_path / "sent").read_bytes()
        else:
            where = kept if step == 0 else tmp_path / "kept"
            message = aggrex.encode(round_.announcement, sent, client="a", client_state=where)
        round_.add_message(message)
        result = round_.finish()
        state, total = result.state, total + w(result.value)
        assert np.count_nonzero(total) < total.size or step > 0
    np.testing.assert_allclose(total, w(update), atol=1e-6)
    assert pickle.loads(pickle.dumps(kept)) == kept


def test_stateful_broadcast_converges_and_a_missed_one_is_noticed():
    (model,) = models(1)
    sent = aggrex.broadcast("quantize(bits=8)", model, stateful=True)
    first = held = aggrex.receive(sent.message, model)
    for _ in range(2):
        model = {"layer": {"w": w(model) + 0.01}}
        sent = aggrex.broadcast("quantize(bits=8)", model, state=sent.state)
        assert len(sent.message) < w(model).nbytes / 3.5
        held = aggrex.receive(sent.message, held)
    np.testing.assert_allclose(w(held), w(model), atol=1e-3)
    assert sent.measurements
    with pytest.raises(aggrex.Error, match="full"):
        aggrex.receive(sent.message, first)
    catch_up = aggrex.broadcast("quantize(bits=8)", None, state=sent.state, full=True)
    np.testing.assert_array_equal(aggrex.receive(catch_up.message)["layer.w"], w(held))


@pytest.mark.parametrize("direct", [0, 10])
def test_partials_give_the_one_process_bits(direct):
    base, *clients = models(5 + direct)
    process = aggrex.Process(SPEC, like=base)
    round_ = process.prepare(process.initialize(), base=base, seed=5)
    told = round_.announcement
    messages = [aggrex.encode(told, c, client=i, base=base) for i, c in enumerate(clients)]
    site = aggrex.partial(told, messages[:2])
    round_.add_partial(aggrex.partial(told, [messages[2], site, messages[3]]))
    with pytest.raises(aggrex.InputError, match="client '0': it is repeated"):
        round_.add_partial(site)
    for message in messages[4:]:
        round_.add_message(message)
    expected = aggrex.aggregate(SPEC, clients, base=base, seed=5)
    result = round_.finish()
    assert w(result.value).tobytes() == w(expected.value).tobytes()
    assert result.measurements == expected.measurements
