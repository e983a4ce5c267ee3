import re

from tests.helpers import REPOSITORY_ROOT


def test_python_example_runs_and_writes_its_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    markdown = (REPOSITORY_ROOT / "docs/python.md").read_text(encoding="utf-8")
    example_code = re.search(r"```python\n(.*?)```", markdown, re.DOTALL)[1]
    exec(example_code, {})
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "churn.forestaudit"}


def test_markdown_link_targets_exist():
    for page in (REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
