"""The DTensor adapter on real gloo ranks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from folders import DOCS, FRAMEWORK_FAULTS

from sbpcheck.backends.registry import shipped_expectations
from sbpcheck.gate.reading import read_expectations
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.programs.setups import SETUPS
from sbpcheck.ranks.session import Session
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

torch = pytest.importorskip("torch")
ONLY_IN_2_8 = {
    "uneven-mean",
    "partial-plus-scalar",
    "scalar-kept-from-last-call",
    "reduce-scatter-always-adds",
    "partial-cotangent-relabelled",
    "strided-taken-for-plain",
}
RACES = {"overlapping-all-gathers"}
NEW_IN_2_14 = {"integers-halved", "argmax-mislabelled", "conv-backward-without-bias"}


@pytest.fixture(scope="module")
def dtensor():
    with Session("dtensor") as session:
        yield lambda name, mode="eager": session.run(parse_id(name), mode)


def test_the_gate_is_green_and_turns_red_for_a_planted_fault(sbpcheck):
    """`tox -e dtensor` runs the whole level."""
    casts = ["--level", "smoke", "--mesh", "2x2", "--suite", "cast"]
    done = sbpcheck("run", "--backend", "dtensor", *casts)
    assert done.returncode == 0, done.stdout
    results = sbpcheck.results()
    assert results["backend"]["version"] == torch.__version__
    assert sum(case["status"] == "pass" for case in results["cases"]) > 100

    planted = ["--backend", "planted_dtensor:LastRowLost", "--expect", results["expectations"]]
    assert sbpcheck("run", *planted, *casts).returncode == 1
    surprises = [case for case in sbpcheck.results()["cases"] if case["surprise"]]
    assert {case["status"] for case in surprises} == {"wrong"}
    assert all("rank 3" in case["reason"] or "3 hold" in case["reason"] for case in surprises)


@pytest.mark.parametrize(
    "name",
    [
        "cast/2@2-3/f32:5:S0/to=B/grad=P",
        "cast/4/f64:1x2:P/to=B/gradto=P/grad=P/data=strided",
        "cast/2x2/f16:4x0x2:S2,S1/to=S2,S0/gradto=S1,B/grad=S1,S0",
        "cast/2x2/bf16:5x7:S0,P/to=S1,S1/data=transposed",
        "gather/2x2/f32:1024x1024:S0,B/i32:64:B,S0/axis=0/+cast/to=S0,S1",
        "gather/2x2/f32:5x7:S0,S1/i32:3x3:B,S0/axis=-2/grad=S0,P",
        "reduce/3/i32:3x2:S0/groups=1,2/by=max/root=1",
        "cast/2x2x2/f32:5x7:S0,P,S0/to=S1,S0,B",
        "cast/2x1x2/f32:5x3:S0,P,S0/to=S1,B,S0",
        "cast/2x1/f32:5x3:S0,S0/to=S1,B",
        "checkpoint/2x2/f32:5x7:SS0,S0/to=S1/mesh=3",
        "checkpoint/2/f32:1x2:S1/to=S0/mesh=2@2-3",
        "checkpoint/2/f32:0d:B/to=B/mesh=4",
    ],
)
def test_passes(dtensor, name):
    assert dtensor(name).status == "pass"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cast/2/f32:4:S0/to=P", "redistributing to Partial is for internal use only"),
        ("cast/2/f32:4:Pmax/to=B/grad=P", "from one partial type"),
        ("cast/2/i16:4:S0/to=B", "Invalid scalar type"),
        ("checkpoint/2/f32:4:P/to=B", "not supported for DTensor with partial placements"),
        ("cast/2x2/f32:4:S0,B/to=B/mesh=4", "Cross device mesh comm not supported"),
        ("cast/2/f32:4:S0/to=B/gradto=P/grad=B", "for internal use only"),
        ("reshape/2/f32:5x7:S0/shape=35", "Cannot flatten unevenly"),
        ("expand_dims/2/f32:4x6:S1/axis=-1/+mul/scalar=2/grad=S2", "would remove or reshape"),
        ("relu/2/f32:4:P/inplace=1", "require placement changes"),
        ("nll/2/f32:4x6:S1/i64:4:P/reduction=sum", "Expected (Replicate(),)"),
        ("conv2d/2x2/f32:4x1x1x1:S0,S0/f32:1x1x1x1:B,B", "hybrid sharding"),
        ("all_to_all/2/f32:2x2x2:S0/groups=0,1/data=transposed", "must be contiguous"),
        ("send/2/f32:2x2:S0/groups=0,1/root=0/peer=1/data=strided", "has to be contiguous"),
        ("cast/2x2x2/f32:5:SS0,S0,S0/to=B,B,B", "no placements describe these shards"),
        ("cast/2x2x2/f32:5:B,B,B/to=SS0,S0,S0", "no placements describe these shards"),
    ],
)
def test_refusals_carry_their_reason(dtensor, name, reason):
    result = dtensor(name)
    assert result.status == "unsupported"
    assert reason in result.reason


def test_the_gradient_of_an_op_beside_the_users_own_view_is_not_refused(dtensor):
    result = dtensor("matmul/4/f32:5x4:S0/f32:5x4x3:S2/+transpose/perm=0,2,1/grad=S0")
    assert (result.status, "Cannot flatten unevenly" in result.reason) == ("error", True)


def test_a_compiled_refusal_is_held_against_the_step_that_met_it(dtensor):
    assert dtensor("relu/2/f32:3x2:S0/+reshape/shape=6", "compile").status == "unsupported"
    assert dtensor("matmul/2/f32:3x2x1:S0/f32:1x1:B/+reshape/shape=6", "compile").status == "error"


@pytest.mark.parametrize(
    "name",
    [
        "matmul/2x2/f32:4:S0,S0/f32:4:SS0,S0",
        "cast/2x2/f32:5x3:SS0,S0/to=S0,S1",
        "cast/2x2/f32:5x3:P,S1/to=SS0,S0/grad=SS1,S1",
        "relu/2x2/f32:5x3:SS0,S0",
        "cast/2x2x2/f32:8:SS0,SS0,S0/to=S0,SS0,S0",
    ],
)
def test_strided_splits_are_placed_and_read_directly(dtensor, name):
    result = dtensor(name)
    assert (result.status, result.indirect) == ("pass", False)


def test_a_strided_shard_that_is_no_nesting_is_read_through_a_cast(dtensor):
    for name in ("flatten/2/f32:4x6:S1", "flatten/2x2/f32:4x6:S1,S1"):
        result = dtensor(name)
        assert (result.status, result.indirect) == ("pass", True)


@pytest.mark.parametrize(
    ("name", "fails_under", "status"),
    [
        ("cast/2x2/f32:2:S0,S0/to=B,B", "flattened", "wrong"),
        ("embedding/2/f32:2x1:S0/i64:1:B", "planner", "error"),
    ],
)
def test_a_setup_holds_for_its_own_case_alone(dtensor, name, fails_under, status):
    for setup in SETUPS:
        assert dtensor(name).status == "pass"
        assert dtensor(f"{name}/setup={setup}").status == (
            status if setup == fails_under else "pass"
        )


def test_the_setups_that_change_no_result_do_change_the_calls():
    with Session("planted_dtensor:SetupSeen") as session:
        seen = [
            session.run(parse_id(f"cast/2/f32:4:S0/to=B{part}"), "eager").reason
            for part in ("/setup=sliced", "/setup=async", "/setup=planner", "")
        ]
    assert seen == ["sliced", "async", "planner", "default"]


def test_a_subclass_gets_dtensors_in_every_mode():
    names = [
        "mul/2/f32:4x4:S0/scalar=2/+flatten/+relu/+cast/to=B/grad=B",
        "log_softmax/2/f32:4x4:S1/axis=1/+relu",
        "cast/2/f32:4:S0/to=P",
    ]
    with Session("planted_dtensor:OwnOps") as session:
        for mode in ("eager", "compile"):
            results = session.run_all(list(map(parse_id, names)), mode)
            assert [result.status for result in results] == ["pass", "pass", "unsupported"]


@pytest.fixture(scope="module")
def causes():
    """The statuses of each cause of failure in the shipped expectations."""
    found = {}
    for entry in read_expectations(shipped_expectations("dtensor")).entries:
        if entry.status not in (("unsupported",), ("indirect",)):
            found.setdefault(entry.reason.partition(":")[0], set()).update(entry.status)
    return found


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.syspath_prepend(FRAMEWORK_FAULTS)
    from dtensor_faults import FAULTS

    return FAULTS


def without_sbpcheck(names):
    """By each fault's name, whether it shows or is absent."""
    command = [sys.executable, FRAMEWORK_FAULTS / "dtensor_alone.py", *names]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600)
    return dict(line.split() for line in done.stdout.splitlines() if not line.startswith(" "))


def test_every_expected_failure_is_there_without_sbpcheck(causes, faults):
    words = without_sbpcheck(name for name in faults if name not in {*RACES, *NEW_IN_2_14})
    assert {name for name in words if words[name] == "shows"} == causes.keys() - RACES
    assert {name for name in words if words[name] == "absent"} == ONLY_IN_2_8


@pytest.mark.skipif(not os.environ.get("THOROUGH_TESTS"), reason="a race needs two free cores")
def test_every_race_is_lost_without_sbpcheck():
    assert without_sbpcheck(RACES) == dict.fromkeys(RACES, "shows")


OTHER_MESH = """
from dtensor_alone import DeviceMesh, on_ranks
from dtensor_faults import B, S0, Fault, grid

def move(placement):
    def program(put):
        moved = put(grid(4), B).redistribute(DeviceMesh("cpu", [1]), [placement])
        return moved.device_mesh.mesh
    return on_ranks(Fault(program, "", [0, 1], 20))

print(*move(S0), *move(B), sep="\\n")
"""


def test_dtensor_alone_does_not_cast_to_another_mesh():
    """The adapter declares these casts unsupported, and makes no call that would show it."""
    options = {"cwd": FRAMEWORK_FAULTS, "capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([sys.executable, "-c", OTHER_MESH], **options)
    assert done.stdout.splitlines() == [
        *["raised NotImplementedError: Cross device mesh comm not supported yet!"] * 2,
        *["int32[2] 0 1"] * 2,
    ], done.stderr


def test_every_fault_is_found_by_its_case_which_the_docs_give(dtensor, causes, faults):
    page = (DOCS / "dtensor.md").read_text()
    rows = dict(re.findall(r"(?m)^\| `([\w-]+)` \|.*`(\w+/[^`]+)` \|$", page))
    assert rows == {name: fault.case for name, fault in faults.items()}
    standard = set(listed(Level.STANDARD))
    unlisted = {name for name, case in rows.items() if case not in standard}
    assert unlisted == {"partial-scalar-index"}
    for name, case in rows.items():
        # The standard level has the hangs, and their waits.
        if "hang" not in causes.get(name, ()) and name not in NEW_IN_2_14:
            mode = "compile" if name.startswith("compiled") else "eager"
            statuses = causes.get(name, {"pass"}) | ({"pass"} if name in RACES else set())
            assert dtensor(case, mode).status in statuses, name


def test_compile_mode_compiles_each_case_or_does_not_pass(sbpcheck):
    """After 8 shapes, Dynamo would fall back to eager mode."""
    names = [f"relu/1/f32:{length}:S0/grad=S0" for length in range(1, 11)]
    mode = ["--backend", "dtensor", "--mode", "compile", "--expect", "none"]
    assert sbpcheck("run", *names, *mode).returncode == 0
    assert set(sbpcheck.statuses().values()) == {"pass"}
    sbpcheck("run", names[0], *mode, env={**os.environ, "TORCHDYNAMO_DISABLE": "1"})
    assert "ran no graph" in sbpcheck.results()["cases"][0]["reason"]


def test_a_case_leaves_no_plan_to_the_next(dtensor):
    assert dtensor("add/2/f64:4x6:P/f64:0d:B").status == "pass"
    assert dtensor("add/2/f64:4x6:P/scalar=-1.5").status == "pass"


def test_a_misbehaving_rank_costs_only_its_own_case():
    want = {5: "pass", 11: "diverged", 6: "pass", 12: "hang", 7: "pass", 13: "crash", 14: "wrong"}
    with Session("planted_dtensor:Planted", timeout=5) as session:
        cases = [parse_id(f"cast/3/f32:{length}:S0/to=B") for length in [*want, 8]]
        results = list(session.run_all(cases, "eager"))
    assert [result.status for result in results] == [*want.values(), "pass"]
    for result in results:
        assert result.status == "pass" or "rank 1" in " ".join([result.reason, *result.details])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ranks_listen_on_loopback_only(dtensor):
    assert dtensor("cast/2x2/f32:4:S0,P/to=B,B").status == "pass"
    sockets = {
        os.readlink(link)
        for pid in descendants(os.getpid())
        for link in Path(f"/proc/{pid}/fd").iterdir()
    }
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()[1:]]
    addresses = {row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in sockets}
    assert addresses
    assert addresses <= {"0100007F", "00000000000000000000000001000000"}


def descendants(pid):
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            is_child = f"PPid:\t{pid}\n" in status.read_text()
        except OSError:
            continue
        if is_child:
            yield int(status.parent.name)
            yield from descendants(int(status.parent.name))
