"""Runs mypy on the Python examples of the docs, and on the calls that it must accept or refuse."""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
AS_A_SCRIPT = """
# mypy: allow-untyped-defs, allow-untyped-calls, allow-any-generics
# mypy: disable-error-code="import-not-found, import-untyped"
"""


def examples(page):
    """A page's blocks as one program, in which each line keeps its number."""
    text, program = page.read_text(), ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(1)) - program.count("\n")) + block[1]
    return program


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for page in PAGES:
            Path(folder, f"{page.stem}_md.py").write_text(examples(page) + AS_A_SCRIPT)
        command = [sys.executable, "-m", "mypy", folder, "tests/typed_calls.py"]
        sys.exit(subprocess.run(command, cwd=ROOT, check=False).returncode)
