"""Files that other processes read while we write them."""

import tempfile
from pathlib import Path


def write_private(path: Path, content: str | bytes) -> Path:
    """Replace `path` in one step with a file that only we can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content.encode() if isinstance(content, str) else content)
    return Path(draft.name).replace(path)
