"""What DTensor meets on GPUs, with stand-ins on CPUs."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from sbpcheck.backends import UnsupportedError, World, nvidia
from sbpcheck.backends.registry import shipped_expectations
from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.reading import read_expectations
from sbpcheck.oracle.calls.one_device import Inputs
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.answering import _evaluated
from sbpcheck.ranks.one_device import _Remote
from sbpcheck.reports.results import BackendInfo, CaseResult, read_results

torch = pytest.importorskip("torch")

from sbpcheck.backends.dtensor import DTensorBackend, collectives, devices, shared_gpus  # noqa: E402

PIPELINE = "train/pod/replicas=1/loss=sum/steps=2/via=native"


def surprises(cases, shares_gpus=False):
    backend = BackendInfo("dtensor", "2.13.0+cu130", "cuda", shares_gpus=shares_gpus)
    gate = Gate(read_expectations(shipped_expectations("dtensor")), backend)
    for case in cases:
        gate.mark(case)
    return {case.id: case.surprise for case in cases if case.surprise}


def test_the_gate_expects_what_nccl_and_cuda_do_otherwise(sbpcheck):
    globs = [
        *("cast/2/*Pm*/data=nan", "m??/3/*/data=nan", "matmul/2/i*", "matmul/2/u8*"),
        *(
            "send/*i16*",
            "all_reduce/*/data=strided",
            "broadcast/*=transposed",
        ),
    ]
    sbpcheck("run", *globs, "--backend", "like_gpus:LikeNccl")
    cases = read_results(sbpcheck.out).cases
    assert surprises(cases) == {}
    assert {case.expected for case in cases} >= {
        "nan-under-max: NCCL's max and min drop every NaN.",
        "CUDA has no matmul of integers.",
        "NCCL has no collectives for i16.",
        "NCCL refuses a buffer that is not contiguous.",
    }


def test_the_pipelines_fault_is_expected_on_nccl_and_its_refusal_on_shared_gpus():
    def result(status, reason):
        return [
            CaseResult(PIPELINE, "eager", "train", status, 0, parse_id(PIPELINE).tags(), reason)
        ]

    words = "rank 0 raised ValueError: Tensors for P2P must be non-overlapping and dense"
    refusal = "pipelining and fully_shard need NCCL on GPUs, and so a GPU a rank"
    assert surprises(result("diverged", words)) == {}
    assert surprises(result("unsupported", refusal), shares_gpus=True) == {}
    assert surprises(result("diverged", words), shares_gpus=True)
    assert surprises(result("unsupported", refusal))


def test_plans_of_an_earlier_case_are_forgotten_on_the_thread_that_runs_backward(sbpcheck):
    names = ["mul/2/f64:4x6:B/scalar=-1.5/grad=Pmax", "mul/2/f64:4x6:B/f64:0d:B/grad=Pmax"]
    sbpcheck("run", *names, "--backend", "like_gpus:BackwardOnAThread", "--expect", "none")
    assert sbpcheck.statuses() == dict.fromkeys(names, "pass")


@pytest.mark.parametrize("dtype", [torch.int16, torch.float32])
@pytest.mark.parametrize("transport", ["nccl", "gloo"])
def test_send_gives_nccl_no_i16_and_gloo_no_tensor_on_a_gpu(transport, dtype):
    local = torch.zeros(1, 2, dtype=dtype)
    x = mock.Mock(dtype=dtype, device=torch.device("meta"), to_local=lambda: local)
    dist = mock.Mock(get_backend=lambda: transport, get_rank=lambda: 0)
    with mock.patch.multiple(collectives, dist=dist, DTensor=mock.Mock(), group_of=mock.Mock()):
        if (transport, dtype) == ("nccl", torch.int16):
            with pytest.raises(UnsupportedError, match="i16"):
                collectives.COLLECTIVES["send"](x, [(0, 1)], root=0, peer=1)
            assert not dist.send.called
            return
        collectives.COLLECTIVES["send"](x, [(0, 1)], root=0, peer=1)
        assert collectives.DTensor.from_local.call_args.args[0].is_meta
    assert dist.send.call_args.args[0].device.type == ("meta" if transport == "nccl" else "cpu")


@pytest.mark.parametrize(
    ("error", "query", "spoiled"),
    [
        (AssertionError("no plan"), [False, True], False),
        (AssertionError("no plan"), RuntimeError("device-side assert triggered"), True),
        (RuntimeError("CUDA error: device-side assert triggered"), [True], True),
        (torch.OutOfMemoryError("tried to allocate"), [True], True),
    ],
)
def test_only_a_devices_error_spoils_ranks_on_gpus(error, query, spoiled):
    backend = DTensorBackend()
    backend.world = World(2, (0,), "cuda", "eager", None, (0,))
    stream = SimpleNamespace(query=mock.Mock(side_effect=query))
    with mock.patch.object(torch.cuda, "current_stream", return_value=stream):
        assert backend.spoils_ranks(error) == spoiled


def test_subgroups_get_no_timeout_of_their_own(tmp_path):
    c10d = torch.distributed.distributed_c10d
    with (
        mock.patch.multiple(c10d, default_pg_timeout=None, default_pg_nccl_timeout=None),
        mock.patch.object(torch.distributed, "init_process_group"),
        mock.patch.dict("os.environ"),
    ):
        devices.join(World(1, (0,), "cpu", "eager", tmp_path))
        assert min(c10d._get_default_timeout(name) for name in ("nccl", "gloo")).days > 7


@pytest.mark.parametrize(
    ("driver", "cuda", "is_enough"),
    [("580.65", "13.0", True), ("570.1", "13.0", False), ("570.1", "12.8", True), ("", "13", True)],
)
def test_a_driver_that_is_too_old_is_named_with_the_cure(driver, cuda, is_enough):
    with mock.patch.object(nvidia, "driver_version", return_value=driver):
        if is_enough:
            assert nvidia.checked_driver("torch", cuda) == driver
            return
        with pytest.raises(UnsupportedError, match=r"driver 580 or later.* has 570\.1; upgrade"):
            nvidia.checked_driver("torch", cuda)


ON_A_MACHINE_WITH_GPUS = """
import torch
from sbpcheck.backends.dtensor import DTensorBackend, devices

def start_cuda():
    raise SystemExit("CUDA was started")

torch.cuda.is_available, torch.cuda._lazy_init = lambda: True, start_cuda
backend = DTensorBackend()
backend.load_database()
samples = backend.database().samples("zeros_like")
assert not any("cuda" in repr(sample.arguments) for sample in samples)
torch.cuda.is_initialized = lambda: True
reasons = {sample.signature.unsupported for sample in backend.database().samples("ones_like")}
assert "it asks for its result on the CPU" in reasons
devices._full_precision()
assert not torch.backends.cudnn.allow_tf32
"""


def test_the_op_database_starts_no_cuda_and_leaves_tf32_to_be_turned_off():
    pytest.importorskip("expecttest")
    done = subprocess.run([sys.executable, "-c", ON_A_MACHINE_WITH_GPUS], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_one_device_repeats_itself_on_a_gpu():
    for gpus in ((), (0,)):
        with devices.repeatable_kernels(World(1, (0,), "any", "eager", None, gpus)):
            assert torch.are_deterministic_algorithms_enabled() == bool(gpus)
        assert not torch.are_deterministic_algorithms_enabled()


def test_a_device_side_assert_on_one_device_costs_only_its_own_run():
    def on_one_device(call, inputs, wanted):
        if inputs.jitter == 1:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return {}

    backend = mock.Mock(world=SimpleNamespace(gpus=(0,)), on_one_device=on_one_device)
    baselines = mock.Mock(timeout=1, ask=lambda asked, *_: _evaluated(backend, None, asked))
    made = _Remote(baselines, None).run([Inputs([], [], jitter) for jitter in (0, 1, 2)])
    assert [each == {} for each in made] == [True, False, True]
    baselines.alone.stop.assert_called_once_with()


def test_a_halo_goes_through_copies_on_the_host():
    dist = torch.distributed
    sent, received = mock.Mock(cpu=lambda: "sent"), mock.Mock(cpu=lambda: "received")
    calls = [mock.Mock(op=dist.isend, tensor=sent), mock.Mock(op=dist.irecv, tensor=received)]
    exchange = mock.Mock(return_value=[request := mock.Mock()])
    with mock.patch.object(dist, "P2POp", side_effect=lambda op, x, *_: SimpleNamespace(tensor=x)):
        assert shared_gpus.staged_exchange(exchange, calls) == []
    assert [copy.tensor for copy in exchange.call_args.args[0]] == ["sent", "received"]
    assert (request.wait.called, sent.copy_.called) == (True, False)
    received.copy_.assert_called_once_with("received")
