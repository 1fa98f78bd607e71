import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.deep.cluster.planner import Candidates
from tests.support.fabric import play


def nodes(count):
    return [f"n{number}" for number in range(count)]


def racks(count, size):
    return Candidates(nodes(count * size), {f"n{n}": f"s{n // size}" for n in range(count * size)})


@pytest.mark.parametrize("count", [3, 4, 5, 8, 9])
def test_one_slow_node_is_found_wherever_it_stands(count):
    for bad in nodes(count):
        state, rounds = play(Candidates(nodes(count)), {bad: 10})
        assert state.culprits() == [bad] and len(rounds) <= 3


def test_healthy_nodes_take_one_round():
    state, rounds = play(Candidates(nodes(64)), noise=0.03)
    assert len(rounds) == 1 and len(state.nodes.good) == 64


@given(st.integers(5, 40), st.data())
def test_a_good_node_is_never_blamed_and_bad_ones_are_while_a_good_pair_shows(count, data):
    bad = data.draw(st.sets(st.sampled_from(nodes(count)), max_size=(count - 3) // 2))
    dead = data.draw(st.sets(st.sampled_from(nodes(count)), max_size=1)) - bad
    state, _ = play(Candidates(nodes(count), floors={"": 60}), dict.fromkeys(bad, 5), dead=dead)
    assert set(state.culprits()) <= bad
    assert dead or set(state.culprits()) == bad


def test_bad_nodes_in_most_pairs_do_not_set_the_standard():
    assert play(Candidates(nodes(8)), {"n0": 2, "n2": 2, "n4": 2})[0].culprits() == ["n0", "n2", "n4"]


def test_a_near_miss_takes_three_partners():
    state, _ = play(Candidates(nodes(8)), {"n0": 60})
    assert state.culprits() == ["n0"] and len(state.nodes.witnesses("n0")) == 3


@pytest.mark.parametrize(
    ("candidates", "broken", "crowded"),
    [
        (Candidates(nodes(4)), ["n2"], ["n1"]),
        (Candidates(nodes(4)), [], ["n1", "n2"]),
        (Candidates([*nodes(2), "p1", "p2"], partners=["p1", "p2"]), [], ["n0", "n1"]),
    ],
)
def test_among_few_nodes_a_near_miss_must_also_be_slow_alone(candidates, broken, crowded):
    speeds = dict.fromkeys(crowded, 64)  # as NCCL pairs that shared one H100 slowed each other
    assert play(candidates, broken=broken, crowded=speeds)[0].culprits() == broken
    assert set(play(candidates, speeds, broken=broken)[0].culprits()) == {*broken, *crowded}


@pytest.mark.parametrize("count", range(3, 9))
def test_near_misses_are_all_found_with_any_number_of_good_partners(count):
    candidates = Candidates([*nodes(count), "p1", "p2"], partners=["p1", "p2"])
    for slow in (chosen for size in range(5) for chosen in itertools.combinations(nodes(count), size)):
        assert play(candidates, dict.fromkeys(slow, 60))[0].culprits() == list(slow)


def test_two_nodes_cannot_tell_who_is_slow():
    state, _ = play(Candidates(nodes(2), floors={"": 50}), {"n0": 5})
    assert not state.culprits() and not state.nodes.good


def test_when_everything_is_slow_nobody_is_blamed():
    state, rounds = play(Candidates(nodes(8), floors={"": 500}))
    assert not state.culprits() and len(rounds) == 1


def test_a_pair_that_is_slow_only_together_is_a_path():
    state, _ = play(Candidates(nodes(8)), paths={frozenset(("n2", "n3")): 5})
    assert not state.culprits() and state.nodes.slow_together() == {("n2", "n3"): 2}


def test_a_hang_is_blamed_and_a_death_is_not():
    state, _ = play(Candidates(nodes(8)), dead=["n1"], broken=["n4"])
    assert state.culprits() == ["n4"] and set(state.out) == {"n1"}
    assert state.nodes.good == set(nodes(8)) - {"n1", "n4"}


@pytest.mark.parametrize(("count", "size"), [(3, 2), (4, 3), (5, 4), (8, 8), (9, 5)])
def test_a_bad_uplink_blames_the_switch_and_no_node(count, size):
    for switch in range(count):
        state, _ = play(racks(count, size), uplinks={f"s{switch}": 10})
        assert not state.culprits() and len(state.nodes.good) == count * size
        assert [s for s in state.uplinks.slow_with if state.uplinks.is_bad(s)] == [f"s{switch}"]


def test_a_bad_node_behind_a_bad_uplink_is_still_found():
    assert play(racks(4, 6), {"n1": 5}, {"s0": 10})[0].culprits() == ["n1"]


def test_a_switch_whose_nodes_are_all_slow_is_not_drained():
    assert not play(racks(4, 4), dict.fromkeys(nodes(4), 5))[0].culprits()


def test_borrowed_partners_set_the_standard_for_any_number_of_slow_nodes():
    candidates = Candidates([*nodes(5), "p1", "p2"], partners=["p1", "p2"])
    assert play(candidates, dict.fromkeys(nodes(5), 20))[0].culprits() == nodes(5)
