"""Reword the library's messages for the command line: one line, in its options' names."""

from __future__ import annotations

import re
from collections.abc import Iterable

_PHRASES = {
    "result.empty_cells": "empty_cells in parameters.json",
    "ptde.trajectory.Ouija": "ptde run --method ouija",
    "log2(TPM + 1)": "log2(TPM + 1) (see --log2)",
    "genes={'CDK1': 'down', 'MYOG': 'up'}": "--markers FILE",
    "pass cells x genes (counts.T)": "pass --genes-in rows",
    "weights=True": "--weights without columns",
    "scale=False": "--no-scale",
    "rng must": "--seed must",
}


def one_line(message: object, options: Iterable[str]) -> str:
    """Turn `n_knots=3` into `--n-knots 3`. Quoted names and paths are left as they are."""
    text = " ".join(str(message).split())
    for phrase, replacement in _PHRASES.items():
        text = text.replace(phrase, replacement)
    names = "|".join(options)
    pattern = rf"""(?<![\w/.'"-])({names})(?:=(None\b|["']\w+["']|[\d.]*\d)?|(?=[ :,]|\.?$|\. ))"""
    return re.sub(pattern, _as_option, text)


def _as_option(found: re.Match[str]) -> str:
    name, value = found[1], found[2]
    if "_" not in name and "=" not in found[0]:
        return found[0]
    flag = "--" + name.replace("_", "-")
    return flag if value is None else f"{flag} " + value.strip("\"'").replace("None", "none")
