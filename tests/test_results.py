import json
from pathlib import Path

import msgspec
import pytest

from sbpcheck.reports.results import Results, exit_code, write_results
from sbpcheck.reports.text import summary_lines

SAMPLE = Path(__file__).parent / "samples" / "results-1.json"


def test_format_1_is_written_back_whole(tmp_path):
    results = msgspec.json.decode(SAMPLE.read_bytes(), type=Results)
    written = write_results(results, tmp_path)
    assert json.loads(written.read_text()) == json.loads(SAMPLE.read_text())
    assert list(tmp_path.iterdir()) == [written]


def test_unknown_fields_and_statuses_are_tolerated_and_never_green():
    stored = json.loads(SAMPLE.read_text())
    stored["cases"][0] |= {"status": "flaky", "colour": "red"}
    results = msgspec.convert(stored, Results)
    assert "1 flaky" in list(summary_lines(results))[-1]
    assert exit_code(["pass", "flaky"]) == 1


def test_a_failed_write_leaves_earlier_results_whole(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("{")
        raise OSError(28, "No space left on device")

    results = msgspec.json.decode(SAMPLE.read_bytes(), type=Results)
    written = write_results(results, tmp_path)
    before = written.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_results(results, tmp_path)
    assert written.read_bytes() == before
    assert list(tmp_path.iterdir()) == [written]
