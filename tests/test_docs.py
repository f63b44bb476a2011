import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

import sweep
import vae
from sweep.spec.loader import SpecSource

ROOT = Path(__file__).parent.parent
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL_PAGES]


def list_anchors(page):
    text_without_code = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", text_without_code, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_reference_page_matches_its_generator():
    expected = subprocess.check_output([sys.executable, ROOT / "docs/make_reference.py"], text=True)
    assert (ROOT / "docs/reference.md").read_text() == expected


def test_yaml_examples_are_valid_specs(tmp_path):
    examples = [example for page in PAGES for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    assert examples
    (tmp_path / "photos").mkdir()
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert SpecSource.from_file(tmp_path / "example.yaml").parse().trial_count > 1


def test_relative_links_resolve_on_a_git_host():
    """`make docs` checks the links of the site, which does not include the README or the changelog."""
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            assert not anchor or anchor in list_anchors(target), (page, anchor)


def test_readme_and_site_navigation_list_every_page():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    readme = (ROOT / "README.md").read_text()
    for page in MANUAL_PAGES:
        assert f"'{page.name}'" in navigation and f"(docs/{page.name}" in readme, page


def test_api_reference_lists_every_public_name():
    documented = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.M)
    assert {f"{package.__name__}.{name}" for package in (vae, sweep) for name in package.__all__} <= set(documented)


def test_functions_in_api_reference_document_arguments_and_result():
    entries = re.findall(r"^::: (\S+)((?:\n .*)*)", (ROOT / "docs/api.md").read_text(), re.M)
    for name, options in entries:
        documented = resolve_name(name)
        member_names = re.findall(r"\w+", "".join(re.findall(r"members: \[(.*)\]", options)))
        members = [getattr(documented, member_name, None) for member_name in member_names]
        for function in filter(inspect.isfunction, [documented, *members]):
            signature, docstring = inspect.signature(function), inspect.getdoc(function)
            assert "Args:" in docstring or not signature.parameters.keys() - {"self"}, function
            assert "Returns:" in docstring or signature.return_annotation is None, function


@pytest.mark.parametrize(
    ("link", "is_valid"), [("losses.md#priors", True), ("missing.md", False), ("losses.md#missing", False)]
)
def test_site_build_fails_only_on_a_broken_link_or_anchor(link, is_valid, tmp_path):
    config = (ROOT / "zensical.toml").read_text()
    (tmp_path / "zensical.toml").write_text(re.sub(r"^nav = \[.*?^\]", "", config, flags=re.M | re.S))
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/math_fence.py").write_text((ROOT / "docs/math_fence.py").read_text())
    (tmp_path / "docs/losses.md").write_text("# Losses\n\n## Priors\n\n```math\nz^2\n```\n")
    (tmp_path / "docs/index.md").write_text(f"# Overview\n\n[A link]({link})\n")
    arguments = re.search(r"python (-m zensical .*)", (ROOT / "Makefile").read_text())[1].split()
    result = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode == 0) == is_valid, result.stdout + result.stderr
    if is_valid:
        assert "<msup>" in (tmp_path / "site/losses/index.html").read_text()
    else:
        assert "does not exist" in result.stderr
