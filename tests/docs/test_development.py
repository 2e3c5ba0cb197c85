"""What docs/development.md says of the checkout."""

import re

from folders import ROOT
from link_checkout import FOLDERS, link


def test_the_links_lead_to_every_source_file_of_the_working_tree(tmp_path):
    link(package := tmp_path / "sbpcheck")
    for folder in (*FOLDERS, "runner"):
        for path in (ROOT / folder).rglob("*.py"):
            inside = path.relative_to(ROOT / "runner" if folder == "runner" else ROOT)
            assert (package / inside).resolve() == path


def test_the_files_that_it_names_exist():
    text = (ROOT / "docs" / "development.md").read_text()
    paths = re.findall(rf"\b(?:{'|'.join(FOLDERS)}|runner|tools|tests)/[\w./-]*[\w/]", text)
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []
