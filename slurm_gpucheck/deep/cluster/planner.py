"""Finding the culprit among pairs. Pure: the trials so far decide the next round, and the verdicts.

Disjoint pairs are screened at once, within their switches. Each suspect then meets good partners, while
good nodes that are free test the switches' uplinks. Switches are judged by the same rules as nodes.
The trays of racks are paired only inside their rack to test NVLink, and across racks to test their NICs.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

Pair = tuple[str, str]
SCREEN, RETEST, UPLINK = "screen", "retest", "uplink"
NEAR, INSIDE, ACROSS = "near", "inside", "across"  # how pairs lie to their switches
PARTNERS_TO_BLAME = 2
MAX_ROUNDS = 12
_NEAR_MISS = 0.5  # of the usual figure. Passing congestion can do that, so it takes one more trial.
_ALL_PAIRS_UP_TO = 4  # so few members can hide a bad one in each screened pair
_PLAINLY_BROKEN = 1 / 3  # of the upper quartile: such a figure has no vote in the median


class Candidates(NamedTuple):
    """Like nodes, and the standard that they are held to."""

    nodes: Sequence[str]
    switches: Mapping[str, str] = {}  # by node
    partners: Collection[str] = ()  # borrowed healthy partners, which set the standard
    floors: Mapping[str, float] = {}  # by lane
    slow_percent: float = 30.0
    pairing: str = NEAR


class Trial(NamedTuple):
    pair: Pair
    purpose: str
    figures: Mapping[str, float] = {}  # by lane, such as a NIC. Higher is better.
    failure: str = ""  # it ran, and broke
    out: Mapping[str, str] = {}  # nodes that could not take part, and why: the trial says nothing of the link
    wrong_values: bool = False  # the failure is spoilt data
    tool_trouble: bool = False  # the failure is the tool's, for all that its output shows


class Standing:
    """Who is good, and who was slow with whom."""

    def __init__(self, results: Iterable[tuple[Pair, bool]], near_misses: Collection[str] = ()) -> None:
        self.near_misses = near_misses
        self.good: set[str] = set()
        self.slow_with: dict[str, list[str]] = defaultdict(list)
        self.fast_pairs: set[frozenset[str]] = set()
        for (one, other), slow in results:
            if slow:
                self.slow_with[one].append(other)
                self.slow_with[other].append(one)
            else:
                self.good |= {one, other}
                self.fast_pairs.add(frozenset((one, other)))

    def witnesses(self, member: str) -> list[str]:
        return [other for other in dict.fromkeys(self.slow_with.get(member, ())) if other in self.good]

    def is_bad(self, member: str) -> bool:
        if member in self.good:
            return False
        witnesses, near_miss = self.witnesses(member), member in self.near_misses
        if near_miss and self.has_met_all(member):  # so few that one lucky pair can set the standard
            return any(self.slow_with[member].count(witness) > 1 for witness in witnesses)
        return len(witnesses) >= (PARTNERS_TO_BLAME + 1 if near_miss else PARTNERS_TO_BLAME)

    def has_met_all(self, member: str) -> bool:
        return len(self.witnesses(member)) == len(self.good) >= PARTNERS_TO_BLAME

    def slow_together(self) -> dict[Pair, int]:
        """Pairs of good members that were never fast together, and how often they tried."""
        return {
            (one, other): others.count(other)
            for one, others in self.slow_with.items()
            for other in others
            if one < other and {one, other} <= self.good and frozenset((one, other)) not in self.fast_pairs
        }


class Assessment:
    def __init__(self, candidates: Candidates, trials: Sequence[Trial]) -> None:
        self.candidates = candidates
        self.out = {node: why for trial in trials for node, why in trial.out.items()}
        self.trials = [trial for trial in trials if not trial.out]
        self.usual = _usual_figures(candidates, [trial for trial in self.trials if trial.purpose == SCREEN])
        share = 1 - candidates.slow_percent / 100
        lanes = {*self.usual, *candidates.floors}
        self.least = {
            lane: max(candidates.floors.get(lane, 0), share * self.usual.get(lane, 0)) for lane in lanes
        }
        near = {node for trial in self.trials if self._is_near_miss(trial) for node in trial.pair}
        self.nodes = Standing(((t.pair, self.is_slow(t)) for t in self.trials if t.purpose != UPLINK), near)
        self.uplinks = Standing(
            (self.switches_of(t), self.is_slow(t)) for t in self.trials if t.purpose == UPLINK
        )

    def slow_lanes(self, figures: Mapping[str, float]) -> list[str]:
        return [lane for lane, value in figures.items() if not value or value < self.least.get(lane, 0)]

    def is_slow(self, trial: Trial) -> bool:
        return bool(trial.failure or not trial.figures or self.slow_lanes(trial.figures))

    def _is_near_miss(self, trial: Trial) -> bool:
        lanes = self.slow_lanes(trial.figures)
        return bool(lanes) and all(trial.figures[n] > _NEAR_MISS * self.usual.get(n, 0) for n in lanes)

    def switches_of(self, trial: Trial) -> Pair:
        return self.candidates.switches[trial.pair[0]], self.candidates.switches[trial.pair[1]]

    def culprits(self) -> list[str]:
        """Without a good node beside it, a slow one cannot be told from its switch."""
        switch = self.candidates.switches.get
        vouched = {switch(node) for node in self.nodes.good}
        return [node for node in self.candidates.nodes if self.nodes.is_bad(node) and switch(node) in vouched]


def next_round(candidates: Candidates, rounds: Sequence[Sequence[Trial]]) -> list[Trial]:
    """Disjoint pairs to test now. Empty when nothing more can be learnt."""
    planned = screening(candidates)
    state = Assessment(candidates, [trial for trials in rounds for trial in trials])
    screened = {trial.pair for trials in rounds for trial in trials if trial.purpose == SCREEN}
    for pairs in planned:
        if left := [pair for pair in pairs if pair not in screened and state.out.keys().isdisjoint(pair)]:
            return [Trial(pair, SCREEN) for pair in left]
    if len(rounds) >= MAX_ROUNDS:
        return []
    present = [node for node in candidates.nodes if node not in state.out]
    if candidates.pairing == INSIDE:
        groups = _grouped(present, candidates.switches).values()
        if not state.trials:
            return [Trial(pair, SCREEN) for group in groups for pair in _in_twos(group)]
        return [Trial(pair, RETEST) for group in groups for pair in _retests(group, state.nodes, {})]
    if not state.trials:  # every pair lost a node
        return [Trial(pair, SCREEN) for pair in _in_twos(present)]
    retests = list(_retests(present, state.nodes, candidates.switches))
    if candidates.pairing == ACROSS:  # the screening has crossed the uplinks
        return [Trial(pair, RETEST) for pair in retests]
    busy = {node for pair in retests for node in pair}
    uplinks = _uplinks(state, [node for node in present if node in state.nodes.good], busy)
    return [*(Trial(pair, RETEST) for pair in retests), *(Trial(pair, UPLINK) for pair in uplinks)]


def screening(candidates: Candidates) -> list[list[Pair]]:
    """The rounds that need no result."""
    groups = _grouped(candidates.nodes, candidates.switches)
    if candidates.pairing == INSIDE and len(groups) > 1:
        openings = itertools.zip_longest(*map(_opening, groups.values()), fillvalue=())
        return [list(itertools.chain(*of_each_group)) for of_each_group in openings]
    if candidates.pairing == ACROSS and len(groups) > 1:
        return _across(list(groups.values()))
    partners = [node for node in candidates.nodes if node in candidates.partners]
    if len(partners) >= 2:
        others = [node for node in candidates.nodes if node not in candidates.partners]
        return [_in_twos(partners) + _in_twos(others)]
    if len(candidates.nodes) <= _ALL_PAIRS_UP_TO and (
        len(groups) == 1 or len(groups) == len(candidates.nodes)
    ):
        return _opening(candidates.nodes)
    pairs = [pair for group in groups.values() for pair in _in_twos(group)]
    return [pairs] if pairs else _opening(candidates.nodes)


def _across(groups: Sequence[Sequence[str]]) -> list[list[Pair]]:
    """The nodes are listed rack by rack, and the first half meets the second.

    Where one rack has over half of them, the rest of its nodes are left to the retests.
    """
    nodes = list(itertools.chain(*sorted(groups, key=len, reverse=True)))
    distance = max(len(nodes) // 2, *map(len, groups))
    return [list(zip(nodes[:distance], nodes[distance:], strict=False))]


def _opening(members: Sequence[str]) -> list[list[Pair]]:
    """The first rounds: disjoint pairs, or every pair of a small set."""
    if len(members) > _ALL_PAIRS_UP_TO:
        return [_in_twos(members)]
    rounds: dict[int, list[Pair]] = defaultdict(list)
    for one, other in itertools.combinations(range(len(members)), 2):
        # Pairs with the same XOR have no member in common, so they can share a round.
        rounds[one ^ other].append((members[one], members[other]))
    return list(rounds.values())


def _in_twos(members: Sequence[str]) -> list[Pair]:
    return list(zip(members[::2], members[1::2], strict=False))


def _grouped(members: Iterable[str], groups: Mapping[str, str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for member in members:
        found[groups.get(member, "")].append(member)
    return found


def _retests(members: Sequence[str], standing: Standing, groups: Mapping[str, str]) -> Iterator[Pair]:
    """Each suspect with a good partner that it has not met; then pairs that were slow once, though good."""
    good = [member for member in members if member in standing.good]
    near, free = _grouped(good, groups), dict.fromkeys(good)
    suspects = [member for member in members if member not in standing.good and not standing.is_bad(member)]
    # One that has had no trial goes first: it is probably good, and then one more partner for the others.
    for suspect in sorted(suspects, key=lambda member: member in standing.slow_with):
        if standing.has_met_all(suspect):
            if free and len(free) == len(good):  # it meets one again, with no other pair to crowd them
                yield suspect, (near.get(groups.get(suspect, "")) or good)[0]
                return
            continue
        met = standing.slow_with.get(suspect, ())
        same_group = near.get(groups.get(suspect, ""), []) if groups else []
        neighbours = [member for member in same_group if member not in met]
        # It waits for a busy neighbour rather than cross an uplink that may be the fault.
        if partner := next((m for m in neighbours or free if m in free and m not in met), None):
            del free[partner]
            yield suspect, partner
    for pair, tries in standing.slow_together().items():
        if tries == 1 and all(member in free for member in pair):
            del free[pair[0]], free[pair[1]]
            yield pair


def _uplinks(state: Assessment, good: Sequence[str], busy: Collection[str]) -> Iterator[Pair]:
    members = _grouped(
        (node for node in good if node in state.candidates.switches), state.candidates.switches
    )
    tried = {frozenset(state.switches_of(trial)) for trial in state.trials if trial.purpose == UPLINK}
    seen = {switch for pair in tried for switch in pair}
    if len(members) <= _ALL_PAIRS_UP_TO:
        opening = _opening(list(members))
    else:
        opening = [_in_twos([switch for switch in members if switch not in seen])]
    untried = ([pair for pair in pairs if frozenset(pair) not in tried] for pairs in opening)
    left = next((pairs for pairs in untried if pairs), [])
    taken = {switch for pair in left for switch in pair}
    left += _retests([switch for switch in members if switch not in taken], state.uplinks, {})
    for pair in left:
        one, other = (next((node for node in members[switch] if node not in busy), None) for switch in pair)
        if one and other:
            yield one, other


def _usual_figures(candidates: Candidates, screened: Sequence[Trial]) -> dict[str, float]:
    """The median of each node's best. Retests have no vote: with fewer pairs at work, they run faster."""
    best: dict[str, dict[str, float]] = defaultdict(dict)
    for trial in screened:
        for (lane, value), node in itertools.product(trial.figures.items(), trial.pair):
            best[lane][node] = max(value, best[lane].get(node, 0))
    usual = {}
    for lane, by_node in best.items():
        values = sorted(by_node.values())
        voters = [value for value in values if value >= _PLAINLY_BROKEN * values[len(values) * 3 // 4]]
        usual[lane] = max([median_high(voters), *(by_node.get(node, 0) for node in candidates.partners)])
    return usual
