"""Redraw the tutorial's pictures, by running its code."""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent

page, names = (HERE.parent / "tutorial.md").read_text(encoding="utf-8"), {}
with TemporaryDirectory() as folder, chdir(folder):
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
names["diagnostics"].savefig(HERE / "diagnostics.png", dpi=75)
names["figure"].savefig(HERE / "path.png", dpi=75)
names["paper"].savefig(HERE / "effect.png", dpi=90)
