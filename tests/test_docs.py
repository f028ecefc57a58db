"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

from knn_dask.rules.registry import RULES
from knn_dask.spaces.registry import STEPS
from knn_dask.spaces.scaling import SCALES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def restore(registry, entries):
    registry.clear()
    registry.update(entries)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/choosing.md", "docs/architecture.md"]
)
def test_examples_run(page, cli, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    for registry in RULES, STEPS, SCALES:  # which the architecture page adds to
        request.addfinalizer(partial(restore, registry, dict(registry)))
    names, ran = {"__name__": __name__}, 0
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(compile(code, page, "exec"), names)
            ran += 1
        for line in code.replace("\\\n", "").splitlines():
            if line.startswith("knn-dask "):
                cli(*shlex.split(line, comments=True)[1:])
                ran += 1
    assert ran


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
