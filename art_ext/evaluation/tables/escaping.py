"""Keep users' text as text in LaTeX, Markdown and spreadsheets."""

import re

GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
SYMBOLS = {
    "ϵ": "epsilon",
    "ℓ": "ell",  # noqa: RUF001
    "∞": "infty",
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "±": "pm",
    "×": "times",
    "→": "rightarrow",
}
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"$\\{name}$" for character, name in (GREEK | SYMBOLS).items()}
    | {character: f"$_{digit}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    # At the start of a table row, [ and * would be read as arguments of the \\ before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
    }
)
# The apostrophe is guarded too, so that unescape_csv is an exact inverse.
FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r']")


def one_line(text: str) -> str:
    return " ".join(text.split())


def escape_latex(text: str) -> str:
    """``text`` on one line for pdfLaTeX, with Greek letters and common symbols set as mathematics."""
    return re.sub(r"-(?=-)", "-{}", one_line(text).translate(LATEX))


def escape_markdown(text: str) -> str:
    """``text`` on one line for a Markdown table's cell, with no markup, HTML or mathematics."""
    return re.sub(r"[\\`*_{}\[\]<>|~$&#!]", r"\\\g<0>", one_line(text))


def escape_csv(text: str) -> str:
    """``text``, behind an apostrophe if a spreadsheet would run it as a formula."""
    return "'" + text if FORMULA_START.match(text) else text


def unescape_csv(text: str) -> str:
    """The inverse of ``escape_csv``."""
    return text[1:] if text.startswith("'") and FORMULA_START.match(text[1:]) else text
