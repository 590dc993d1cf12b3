"""Every program in the manual runs. `pages.py` says how a page is read."""

import subprocess
import sys
from pathlib import Path

import pages
import pytest

pytestmark = pytest.mark.docs

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [page for page in [README, *sorted(ROOT.glob("docs/**/*.md"))] if pages.has_programs(page)]


def run_page(page, folder):
    command = [sys.executable, pages.__file__, page]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_the_readme_has_a_quick_start():
    assert README in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_runs(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_tutorial_runs_and_shows_pictures(tmp_path):
    """Its cells assert that each fit finds the truth."""
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 4


def test_blocks_run_in_order_and_a_failure_names_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nfirst = open('a.slang').read()\n```\n"
        "```slang\n// a.slang\none\n```\n"
        "```sh\nexit 1\n```\n"
        "```slang\n// a.slang\ntwo\n```\n"
        "1. In a list:\n"
        "   ```python\n   print(first.split()[-1], open('a.slang').read().split()[-1])\n"
        "   1 / 0\n   ```\n"
    )
    done = run_page(page, tmp_path)
    assert (done.returncode, done.stdout) == (1, "one two\n")
    assert 'page.md", line 18' in done.stderr
