"""Empties a PO file, fills it with `decode.py`, and prints how well the notes find bad entries.

The file's own translations are the references. Plurals are left out, and an entry that stays empty
counts with confidence 0. Other flags, such as --model and --memory, are passed on to `decode.py`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polib
from scipy import stats

from studies.report import print_table
from transformer.metrics import reported

_DECODE = Path(__file__).parents[1] / "decode.py"
_BAD_CHRF = 30


def filled(catalogue: Any, arguments: Sequence[str]) -> list[Any]:
    """Returns the entries of a catalogue as `decode.py` fills them in its emptied copy."""
    for entry in catalogue:
        entry.msgstr = ""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "emptied.po"))
        catalogue.save(path)
        command = [sys.executable, str(_DECODE), f"--input={path}", f"--output={path}", *arguments]
        if code := subprocess.call(command):
            sys.exit(code)
        return list(polib.pofile(path))


def confidence(entry: Any) -> float:
    note = re.search(r"transformer: confidence ([\d.]+)", entry.tcomment)
    return float(note[1]) if note else 0.0


def figures(entries: Sequence[Any], references: Sequence[str]) -> dict[str, object]:
    """Returns the quality of the entries, and how many of the bad ones their notes point to."""
    outputs = [entry.msgstr for entry in entries]
    chrfs = np.array(reported.chrf_of_each(outputs, references))
    confidences = np.array([confidence(entry) for entry in entries])
    has_doubt = np.array([not x.msgstr or "transformer: doubts" in x.tcomment for x in entries])
    fifth, is_bad = len(entries) // 5, chrfs < _BAD_CHRF
    worst, least_sure = (np.argsort(x, kind="stable")[:fifth] for x in (chrfs, confidences))
    return {
        "entries": len(entries),
        "left empty": outputs.count(""),
        "not marked for review": sum(bool(x.msgstr) and not x.fuzzy for x in entries),
        "equal to the reference": sum(a == b for a, b in zip(outputs, references, strict=True)),
        "chrF": f"{reported.chrf(outputs, references).score:.1f}",
        "Spearman of confidence and chrF": f"{stats.spearmanr(confidences, chrfs).statistic:.2f}",
        "worst fifth in the least confident": f"{len({*worst} & {*least_sure})} of {fifth}",
        f"under {_BAD_CHRF} chrF with a doubt": f"{has_doubt[is_bad].sum()} of {is_bad.sum()}",
        "others with a doubt": f"{has_doubt[~is_bad].sum()} of {(~is_bad).sum()}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--catalogue", required=True, help="a translated PO file")
    flags, arguments = parser.parse_known_args()
    catalogue = polib.pofile(flags.catalogue)
    catalogue[:] = [entry for entry in catalogue.translated_entries() if not entry.msgid_plural]
    references = [entry.msgstr for entry in catalogue]
    results = figures(filled(catalogue, arguments), references)
    print_table([{"measure": name, "value": value} for name, value in results.items()])


if __name__ == "__main__":
    main()
