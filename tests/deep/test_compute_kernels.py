"""The kernels of `compute` and the code that drives them, in this process, on a simulated GPU."""

import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from slurm_gpucheck.deep.checks.compute import reference
from slurm_gpucheck.deep.checks.compute.precisions import BF16, PRECISIONS
from slurm_gpucheck.deep.checks.compute.results import Case, PlantedFault
from slurm_gpucheck.deep.checks.compute.units import UNITS
from slurm_gpucheck.deep.gpu import compiler

FLOATS = {precision.left for precision in PRECISIONS if precision.left.exponent_bits}


@pytest.fixture(scope="module")
def worker(simulated_cuda, tmp_path_factory):
    """The modules that only a worker imports, and a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(simulated_cuda["PYTHONPATH"])
        patch.setenv("SIMULATED_CUDA", simulated_cuda["SIMULATED_CUDA"])
        patch.setenv("CUDA_VISIBLE_DEVICES", "GPU-0")
        patch.setenv("GPUCHECK_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        for name in [name for name in sys.modules if name.partition(".")[0] == "cuda"]:
            patch.delitem(sys.modules, name)
        device = importlib.import_module("slurm_gpucheck.deep.gpu.device")
        yield SimpleNamespace(
            gpu=device.Device(0, "", lambda: None),
            every_sm=importlib.import_module("slurm_gpucheck.deep.checks.compute.every_sm"),
            matmuls=importlib.import_module("slurm_gpucheck.deep.checks.compute.matmuls"),
        )
    for name in [name for name in sys.modules if name.partition(".")[0] in ("cuda", "cupy_backends")]:
        del sys.modules[name]


def unit_result(worker, name, *faults, cases=1, seed=7):
    unit = next(unit for unit in UNITS if unit.name == name)
    with worker.gpu.scope():
        memory = worker.every_sm.Memory.allocate(worker.gpu)
        load = worker.every_sm.UnitLoad(worker.gpu, unit, memory, faults, seed)
        assert load.is_supported
        for _ in range(cases):
            load.run_next(lambda: None)
    return load.result()


@pytest.mark.parametrize("name", [unit.name for unit in UNITS])
def test_one_wrong_bit_in_one_lane_names_its_sm_and_no_other(worker, name):
    healthy = unit_result(worker, name)
    assert (healthy.reached, healthy.first_wrong) == (4, None)
    faulty = unit_result(worker, name, PlantedFault(name, sm=3, bit=20, lane=77))
    assert {*faulty.outvoted, *faulty.inexact} == {3} and faulty.digest == healthy.digest
    assert faulty.first_wrong == Case("unit", name, 7, 0)


@pytest.mark.parametrize("level", [0, 40, 254])
def test_a_fault_for_one_exponent_shows_at_either_end_of_the_range(worker, level):
    fault = PlantedFault("fp32", sm=1, bit=0, levels=(level, 1))
    assert unit_result(worker, "fp32", fault, cases=8).outvoted == [1]


@pytest.mark.parametrize("name", ["integer", "divide", "fp32", "fp64", "convert", "shuffle", "shared", "l2"])
def test_a_fault_that_every_sm_shares_misses_an_exact_reference(worker, name):
    result = unit_result(worker, name, *(PlantedFault(name, sm, bit=1) for sm in range(4)))
    assert (result.outvoted, result.inexact) == ([], [0, 1, 2, 3])


def test_half_of_the_sms_against_the_others_blames_none_of_them(worker):
    result = unit_result(worker, "special", *(PlantedFault("special", sm, bit=1) for sm in (0, 1)))
    assert result.undecided and not result.outvoted


def test_the_data_follows_the_seed(worker):
    first, again, other = (unit_result(worker, "integer", seed=seed).digest for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("number", FLOATS, ids=lambda number: f"{number.size}-{number.exponent_bits}")
def test_one_matrix_has_every_exponent_and_each_edge_value(worker, number):
    rows, cells = 4096, 4
    with worker.gpu.scope():
        matrix = worker.gpu.allocate(rows * cells * 16)
        layout = number.exponent_bits, number.fraction_bits
        worker.gpu.launch("matrices.fill", rows, matrix.pointer, cells, 12345, *layout)
        bits = np.frombuffer(worker.gpu.read(*matrix), f"u{number.size}").reshape(rows, -1).tolist()
    sign, least_normal = 1 << (8 * number.size - 1), 1 << number.fraction_bits
    infinity = sign - least_normal
    ordinary = [row for place, row in enumerate(bits) if place % 32 != 1]
    exponents = {value % sign >> number.fraction_bits for row in ordinary for value in row}
    assert exponents == set(range(2 * number.bias + 1))
    edges = {0, 1, least_normal - 1, least_normal, infinity - 1, infinity, sign - 1}
    assert edges <= {value % sign for row in bits[1::32] for value in row}


@pytest.mark.parametrize("precision", PRECISIONS, ids=lambda precision: precision.name)
def test_each_batch_is_new_and_a_steadily_wrong_product_is_caught_by_the_cpu(worker, precision, monkeypatch):
    def run():
        with worker.gpu.scope():
            memory = worker.matmuls.Memory.allocate(worker.gpu, [precision])
            load = worker.matmuls.MatmulLoad(worker.gpu, precision, memory, 5)
            digests = {load.run(Case("matmul", precision.name, 5, at), lambda: None) for at in range(4)}
        worker.gpu.finish_chores()
        return load.result(), digests

    healthy, digests = run()
    assert len(digests) == 4 and healthy.first_wrong is None and healthy.error <= healthy.tolerance

    right_run = worker.matmuls.Matmul.run
    monkeypatch.setattr(worker.matmuls.Matmul, "run", lambda self, a, b, out: right_run(self, b, a, out))
    wrong, _ = run()
    assert wrong.wrong == 0 and wrong.error > wrong.tolerance and wrong.first_wrong


def test_entries_that_a_healthy_gpu_may_round_otherwise_are_not_judged():
    fp32 = PRECISIONS[1].left

    def error(left, right, found):
        runs = (reference.Runs(fp32, [np.float32(values).tobytes()]) for values in (left, right, [found]))
        return reference.largest_error(*runs, rows=[0])

    assert error([3, 4], [1, 1], 7) == 0 and error([3, 4], [1, 1], 8) == pytest.approx(0.2)
    assert error([3, 4], [1, 1], np.nan) > 1
    assert error([1e-40, 1e-40], [1e30, 1e30], 0) == 0  # subnormals, flushed to zero
    assert error([1e20, -1e20], [1e20, 1e20], np.nan) == 0  # an overflow on the way


def test_tf32_may_round_the_largest_number_of_any_exponent_up():
    """An H200 rounds its inputs, and so the very largest become infinite."""
    (tf32,) = (precision for precision in PRECISIONS if precision.name == "tf32")
    errors = []
    for exponent in range(1, 255):
        largest = np.uint32(exponent << 23 | 0x7FFFFF)
        rounded = (largest + np.uint32(1)).view(np.float32)
        factor = np.float32(2.0 ** max(127 - exponent, -126))
        numbers = (largest, factor, rounded * factor)
        runs = (reference.Runs(tf32.left, [number.tobytes()]) for number in numbers)
        errors.append(reference.largest_error(*runs, rows=[0]))
    assert max(errors) <= tf32.tolerance
    assert np.count_nonzero(errors) == 253, "every other exponent is still judged"


def test_compiled_kernels_are_kept_and_a_damaged_file_is_made_again(worker, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))
    compilations = []
    monkeypatch.setattr(compiler, "compiled", lambda *what: compilations.append(what) or b"code")

    def image():
        return compiler.image.__wrapped__("memory", 80, 13000, False).result()

    assert image() == image() == b"code" and len(compilations) == 1
    (kept,) = (tmp_path / "kernels").iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    assert image() == b"code" and len(compilations) == 2


@pytest.mark.parametrize("faulty", range(11))
def test_a_wrong_bit_in_any_product_of_a_batch_is_found(worker, faulty, monkeypatch):
    right_run, made = worker.matmuls.Matmul.run, []

    def run(self, left, right, product):
        right_run(self, left, right, product)
        if len(made) == faulty:
            worker.gpu.flip_bit(product.pointer + product.size - 1)
        made.append(product)

    with worker.gpu.scope():
        memory = worker.matmuls.Memory.allocate(worker.gpu, [BF16])
        load = worker.matmuls.MatmulLoad(worker.gpu, BF16, memory, 5)
        assert load.is_supported
        monkeypatch.setattr(worker.matmuls.Matmul, "run", run)
        monkeypatch.setattr(load, "_products_in_a_batch", lambda shape: 11)
        load.run_next(lambda: None)
    assert len(made) == 11
    assert load.result().wrong == (10 if faulty == 0 else 1)


@pytest.mark.parametrize(("sms", "rows"), [(132, 8448), (108, 8192), (148, 8192)])
def test_the_timed_bf16_product_fills_whole_waves_and_holds_that_of_a_case_kept_by_0_3_0(sms, rows):
    assert BF16.shapes(80 << 30, sms) == ((rows, 8192, 16384), (8192, 1024, 8192), (2064, 4112, 8208))


def test_buffers_out_of_the_spare_piece_never_overlap_or_leave_it(worker):
    gpu = type(worker.gpu)(0, "", lambda: None)
    spare = gpu.allocate(10_000)
    gpu.keep_spare(spare)
    for _ in range(2):
        with gpu.scope():
            buffers = [gpu.allocate(size) for size in (3000, 8, 7000, 5000, 1)]
        inside = [buffer for buffer in buffers if 0 <= buffer.pointer - spare.pointer < spare.size]
        assert [(at - spare.pointer, size) for at, size in inside] == [(0, 3000), (3072, 8), (4096, 5000)]
