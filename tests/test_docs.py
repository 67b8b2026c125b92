"""The manual's examples run. Pages whose examples have tests of their own are left to those."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [
    "certificates",
    "fits",
    "logic",
    "networks",
    "neural",
    "neural-training",
    "python",
    "regions",
    "sbml",
    "switching",
    "synthesis",
    "tutorial",
]


def blocks(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return "\n".join(re.findall(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


@pytest.fixture(scope="module")
def environment():
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MPLBACKEND": "agg",
    }


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, environment):
    programs = {("sh", "-ec"): blocks(page, "sh"), (sys.executable, "-c"): blocks(page, "python")}
    assert any(programs.values())
    for command, program in programs.items():
        done = subprocess.run(
            [*command, program], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_first_command_of_the_readme_proves_its_example(environment):
    command = re.search(r"\.venv/bin/(stlsynth .*)", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
    done = subprocess.run(command.split(), cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("proved"), done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_link_and_file_name_leads_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    folders = "reach", "stlset", "synth", "benchmarks", "examples", "docs", "tests"
    sources = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    for name in re.findall(r"\w[\w/]*\.py\b", text):
        assert any(source.endswith(f"/{name}") for source in sources), name


def test_the_tutorial_shows_its_example():
    assert blocks("tutorial", "toml") in (ROOT / "examples" / "infusion.toml").read_text(encoding="utf-8")
