"""The manual's examples run, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import knn_dask
from knn_dask.rules.registry import RULES
from knn_dask.spaces.registry import STEPS
from knn_dask.spaces.scaling import SCALES

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
    ROOT / "tests" / "stored" / "examples-0.2.md",
]


def restore(registry, entries):
    registry.clear()
    registry.update(entries)


def examples(page):
    """The blocks to run. A `console` block needs a cluster or a bucket."""
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, cli, tmp_path, monkeypatch, request):
    for folder in ("data", "jobs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    digits = tmp_path / "data" / "samples" / "digits.csv"  # Studies of all of it take minutes.
    digits.write_text("".join(digits.read_text().splitlines(keepends=True)[:81]))
    monkeypatch.setattr("knn_dask.auto.effort.MAX_FOLDS", 3)
    monkeypatch.chdir(tmp_path)
    for registry in RULES, STEPS, SCALES:  # which the architecture page adds to
        request.addfinalizer(partial(restore, registry, dict(registry)))
    names, ran = {"__name__": __name__}, 0
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            ran += 1
        for line in code.replace("\\\n", "").splitlines():
            if line.startswith("knn-dask "):
                cli(*shlex.split(line, comments=True)[1:])
                ran += 1
    assert ran


@pytest.mark.parametrize("name", knn_dask.__all__)
def test_each_public_name_has_an_example_that_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = inspect.getdoc(getattr(knn_dask, name))
    examples = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed


def test_the_architecture_page_names_files_and_functions_that_exist():
    package = ROOT / "knn_dask"
    page = (ROOT / "docs" / "architecture.md").read_text()
    for functions, files in re.findall(r"^\| \d\..*\|(.*)\|(.*)\|$", page, re.M):
        source = "".join((package / file).read_text() for file in re.findall(r"`(.*?)`", files))
        for name in re.findall(r"(\w+)`", functions):
            assert re.search(rf"(def|class) {name}\b", source), name


def test_no_class_name_has_two_meanings():
    source = "".join(file.read_text() for file in (ROOT / "knn_dask").rglob("*.py"))
    names = Counter(re.findall(r"^class _?(\w+)", source, re.M))
    assert [name for name, count in names.items() if count > 1] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
