"""Reads a classifier's labels."""

from pathlib import Path

from edgert.errors import Error


def read_labels(path: Path) -> list[str]:
    """One label a line. Blank lines at either end are not labels."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"Cannot read the labels in {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise Error(f"{path} is not UTF-8 text. Save it as UTF-8, with one label on each line.")
    lines = [line.strip() for line in text.rstrip().split("\n")]
    if not any(lines):
        raise Error(f"{path} is empty. Give one label on each line.")
    first = next(number for number, line in enumerate(lines) if line)
    if "" in lines[first:]:
        raise Error(f"Line {lines.index('', first) + 1} of {path} is blank. Remove it, or give that class a label.")
    return lines[first:]
