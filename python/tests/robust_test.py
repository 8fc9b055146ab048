"""Robust rounds whose clients arrive one at a time."""

import aggrex
import numpy as np
import pytest


@pytest.mark.parametrize("budget", [0, 500_000, 1 << 30])
@pytest.mark.parametrize(
    "spec", ["median", "clip(norm=50) | drive | krum(select=3)", "nnm | centered_clip(radius=9)"]
)
def test_spilled_clients_give_the_bits_of_a_list(spec, budget):
    rows = np.random.default_rng(0).normal(size=(9, 40000)).astype(np.float32)
    clients = [{"w": row, "n": np.int64(i)} for i, row in enumerate(rows)]
    process = aggrex.Process(spec, like=clients[0])
    state, options = process.initialize(), {"deltas": True, "seed": 3}
    want = process.next(state, clients, ids=list("abcdefghi"), **options)

    round_ = process.start(state, memory_budget=budget, bad_clients="skip", **options)
    buffer = np.full(40000, np.nan, np.float32)
    round_.add({"w": buffer, "n": np.int64(0)}, client="bad")
    for i in reversed(range(9)):
        buffer[:] = rows[i]
        round_.add({"w": buffer, "n": np.int64(i)}, client="abcdefghi"[i])
    got = round_.finish()
    assert got.value["w"].tobytes() == want.value["w"].tobytes()
    assert got.value["n"] == 4 and len(got.rejected) == 1
    assert got.measurements == want.measurements


def test_start_rounds():
    process = aggrex.Process("staleness(exponent=1) | mean", like=[np.zeros(1)])
    clients = [[np.array([3.0])], [np.array([9.0])]]
    state = process.next(process.initialize(), clients, deltas=True).state
    assert process.next(state, clients, deltas=True, start_rounds=[2, 1]).value[0] == 5
    round_ = process.start(state, deltas=True)
    round_.add(clients[0])
    round_.add(clients[1], start_round=1)
    assert round_.finish().value[0] == 5
