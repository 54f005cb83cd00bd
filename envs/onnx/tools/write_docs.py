"""Lists the operators of the installed build."""

from pathlib import Path

import opgraph

for page, names in [("operators", opgraph.OPERATORS), ("operators-ml", opgraph.ML_OPERATORS)]:
    if names:
        items = "".join(f"- ``{name}``\n" for name in names)
        Path("docs", f"{page}.inc").write_text(f".. Written by tools/write_docs.py.\n\n{items}")
