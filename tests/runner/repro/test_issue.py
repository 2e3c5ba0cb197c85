"""Bug reports, and the scripts of users' own checks."""

import re
from dataclasses import replace

import pytest
from check_repros import lint

import sbpcheck as api
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE, RECIPES
from sbpcheck.reports.bug_report import Repro, bug_report

torch = pytest.importorskip("torch")


def test_a_report_has_the_smallest_case_and_the_real_output(sbpcheck):
    done = sbpcheck("issue", "mse/2/f32:5x2:S0/f32:5x2:B/reduction=mean", "--backend", "dtensor")
    report = done.stdout
    assert done.returncode == 0, done.stderr
    assert report.startswith("# mse_loss gives wrong values when x is Shard(0), with uneven shards")
    assert "| `x` | `float32[3]` | `Shard(0)` |" in report
    assert "got:      5.75\nexpected: 4.66667" in report
    assert "- It happens only when shards are uneven.\n- It is right on one rank" in report
    assert lint(re.search(r"(?s)```python\n(.*?)```", report)[1]) == ""
    assert 'File "repro.py", line' in report
    assert "but got 5.75" in report
    assert f"torch {torch.__version__}" in report.partition("## Versions")[2]
    assert 'File "/' not in report


def test_there_is_no_report_of_a_fault_that_the_script_does_not_show(sbpcheck):
    options = ["--backend", "dtensor", "--import", "planted_scripts", "--seconds", "0.01"]
    done = sbpcheck("issue", "gelu/1/f32:1:B/approximate=none", *options)
    assert (done.returncode, done.stdout) == (3, "")
    assert "none that was tried is wrong" in done.stderr


def test_the_script_of_a_registered_lambda_is_its_smallest_call(sbpcheck):
    name = "user/unnamed/2x2/f32:3:S0,B/f32:3:B,B/backward=1"
    script = sbpcheck("repro", name, "--backend", "dtensor", "--import", "planted_scripts").stdout
    assert 'call = sbpcheck.registered("unnamed")' in script
    narrowed = 'meshes=["2"], layouts=[("S0", "B")], grad=False'
    assert f'call.args[0], x, target, name="unnamed", {narrowed}' in " ".join(script.split())


def test_a_direct_check_has_a_script_if_its_function_can_be_imported():
    examples, function = (torch.tensor([1.0, 1, 7]), torch.ones(3)), torch.nn.functional.mse_loss
    options = {"meshes": ["2"], "layouts": [("S0", "B")], "raise_exception": False}
    (group,) = api.check(function, *examples, **options)._run.groups
    assert group.report.startswith("# mse_loss gives wrong values")
    with pytest.raises(AssertionError, match="wrong  user/mse_loss/2/"):
        exec(group.script, {})
    (group,) = api.check(lambda *x: function(*x), *examples, **options)._run.groups
    assert (group.script, "cannot import <lambda>" in group.no_script) == ("", True)
    with pytest.raises(ValueError, match="no check is registered as 'mse_loss'"):
        api.registered("mse_loss")


def test_a_report_names_no_recipe_or_dtype_as_an_id_does():
    plain = Repro("t", "pass\n", [], "a mesh", [], [], {})
    conditions = [f"only when it has data={name}" for name in RECIPES if name != DEFAULT_RECIPE]
    report = bug_report(plain, [*conditions, "only when the dtype is bf16"], "id")
    assert "data=" not in report
    assert "- It happens only when an index is negative.\n" in report
    assert "- It happens only when the dtype is bfloat16.\n" in report


def test_words_in_a_report_stay_text():
    plain = Repro("t", "pass\n", [("x", "f32", "a|b`")], "a mesh", ["```", "\x1b[2J"], [], {})
    report = bug_report(replace(plain, title="<b>__radd__ *a* @someone [x](y) x_1"), [], "id")
    assert report.startswith(r"# \<b>\_\_radd\_\_ \*a\* \@someone [x]\(y) x_1")
    assert "| `a\\|b'` |" in report
    assert "````text\n```\n\\x1b[2J\n````" in report
