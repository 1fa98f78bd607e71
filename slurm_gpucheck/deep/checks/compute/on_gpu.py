"""The compute test on one GPU: what runs when, and for how long."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from slurm_gpucheck.deep.checks.compute import cublas, every_sm, matmuls, planting
from slurm_gpucheck.deep.checks.compute.every_sm import UnitLoad
from slurm_gpucheck.deep.checks.compute.load import Load
from slurm_gpucheck.deep.checks.compute.matmuls import MatmulLoad
from slurm_gpucheck.deep.checks.compute.precisions import BF16, FP16, OFTEN_WRONG, PRECISIONS, Precision
from slurm_gpucheck.deep.checks.compute.results import Case, ComputeResult
from slurm_gpucheck.deep.checks.compute.units import UNITS
from slurm_gpucheck.deep.gpu import sampler
from slurm_gpucheck.deep.gpu.device import Device

# Shares of the time. In a soak the units get less, as they draw the least power.
_HEATING, _EACH_OFTEN_WRONG, _EACH_OTHER, _ALL_UNITS = 0.22, 0.10, 0.03, 0.29
_ALL_UNITS_IN_A_SOAK = 0.08
_BATCHES_IN_A_TURN = 8
_SHORT_FIRST_BATCHES = 3  # a chore would outlast them, and leave the GPU idle
_BATCH_SECONDS_IN_A_SOAK = 0.015
_MOST_SECONDS_IN_TURN = 6.0  # the rest of a longer run is a soak
_REPLAY_SHARE = 0.05  # on top of the run's time, once cold and once hot


def test(gpu: Device, seconds: float, seed: int, kept: Sequence[Case]) -> ComputeResult:
    with gpu.scope():
        return _Run(gpu, seed).result(seconds, kept)


def prepare_meanwhile(gpu: Device) -> None:
    """Leaves this test's slow start as chores, for an earlier test to do while the GPU is busy."""
    cublas.handle()  # now, as making it waits for the GPU
    heating, *others = (matmuls.kernel_choices(gpu, precision) for precision in _precisions_of(gpu))
    squares = [choices[0] for choices in others]
    steps: list[Callable[[], object]] = [*heating, sampler.reader, *squares]
    gpu.chores.extend(partial(_attempt, step) for step in steps)


def _attempt(step: Callable[[], object]) -> None:
    with suppress(Exception):  # this test meets it again, and reports it
        step()


def _precisions_of(gpu: Device) -> list[Precision]:
    """The first heats the card."""
    heating = BF16 if gpu.capability >= BF16.capability else FP16
    return [heating, *(p for p in PRECISIONS if p is not heating and gpu.capability >= p.capability)]


class _Run:
    def __init__(self, gpu: Device, seed: int) -> None:
        self._gpu, self._seed, self._sms = gpu, seed, gpu.properties["multiProcessorCount"]
        self._sampler, self._is_sampling = sampler.Sampler(), True
        precisions = _precisions_of(gpu)
        memory = matmuls.Memory.allocate(gpu, precisions)
        self._heater, *self._others = (MatmulLoad(gpu, precision, memory, seed) for precision in precisions)
        self._heater.must_spoil = gpu.fault == "wrong-product"
        for load in self._others:
            load.prepare_meanwhile()
        for kernel in ("fill", "compare", "digest"):
            gpu.load(f"matrices.{kernel}")  # which must not be timed
        self._planted = planting.faults_of(gpu.fault, self._sms, seed)
        unit_memory = every_sm.Memory.allocate(gpu)
        self._units = [UnitLoad(gpu, unit, unit_memory, self._planted, seed) for unit in UNITS]

    def result(self, seconds: float, kept: Sequence[Case]) -> ComputeResult:
        in_turn = min(seconds, _MOST_SECONDS_IN_TURN)
        replayed = self._replay(kept, seconds * _REPLAY_SHARE)
        self._take_turn(self._heater, in_turn * _HEATING)
        others = [load for load in self._others if load.is_supported]
        if seconds > in_turn:
            self._soak(others, seconds - in_turn)
        for load in others:
            self._take_turn(load, in_turn * _share_of(load))
        self._is_sampling = False
        units = [load for load in self._units if load.is_supported]
        self._share(dict.fromkeys(units, 1), in_turn * _ALL_UNITS)
        self._replay(kept, seconds * _REPLAY_SHARE)
        self._gpu.finish_chores()  # among them are comparisons with the CPU's products
        return ComputeResult(
            tensor=self._heater.name,
            matmuls={load.name: load.result() for load in (self._heater, *others)},
            load=self._sampler.readings,
            seed=self._seed,
            sm_count=self._sms,
            units={load.name: load.result() for load in units},
            replayed=replayed,
            planted=self._planted,
        )

    def _soak(self, others: Sequence[MatmulLoad], seconds: float) -> None:
        """Every test takes short turns, so that the card stays at its power limit and each runs hot."""
        units = [load for load in self._units if load.is_supported]
        shares: dict[Load, float] = {self._heater: _HEATING}
        shares |= {load: _share_of(load) for load in others}
        shares |= dict.fromkeys(units, _ALL_UNITS_IN_A_SOAK / len(units))
        heating_seconds = _MOST_SECONDS_IN_TURN * _HEATING
        for load in (self._heater, *others):
            load.batch_seconds = _BATCH_SECONDS_IN_A_SOAK
        self._share(shares, seconds - heating_seconds)
        self._take_turn(self._heater, min(seconds, heating_seconds))

    def _take_turn(self, load: MatmulLoad, seconds: float) -> None:
        """Only this gives its speed, which in a soak depends on the other loads."""
        load.tflops.clear()
        load.batch_seconds = seconds / _BATCHES_IN_A_TURN
        self._share({load: 1}, seconds - load.batch_seconds / 2)  # the last batch runs over by about that

    def _share(self, shares: Mapping[Load, float], seconds: float) -> None:
        """Always runs the load that is furthest behind its share of the time."""
        until = time.monotonic() + seconds
        earlier = {load: load.seconds for load in shares}
        for load in shares:
            for _ in range(load.least_cases):
                load.run_next(self._meanwhile)
        while time.monotonic() < until:
            behind = min(shares, key=lambda load: (load.seconds - earlier[load]) / shares[load])
            behind.run_next(self._meanwhile)

    def _replay(self, kept: Sequence[Case], seconds: float) -> list[tuple[Case, str]]:
        """Each kept case over and over, as a fault may show in few of its runs."""
        loads: list[MatmulLoad | UnitLoad] = [self._heater, *self._others, *self._units]
        replayed = []
        for case in kept:
            for load in loads:
                if (load.kind, load.name) == (case.kind, case.name) and load.is_supported:
                    until = time.monotonic() + seconds / len(kept)
                    replayed.append((case, load.run(case, self._meanwhile)))
                    while time.monotonic() < until:
                        load.run(case, self._meanwhile)
        return replayed

    def _meanwhile(self) -> None:
        if self._is_sampling:
            self._sampler.sample()
        if self._heater.cases >= _SHORT_FIRST_BATCHES:
            self._gpu.do_chores()


def _share_of(load: MatmulLoad) -> float:
    return _EACH_OFTEN_WRONG if any(load.name == p.name for p in OFTEN_WRONG) else _EACH_OTHER
