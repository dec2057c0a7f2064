"""Whatever is typed as a formula, a hypothesis or a title gives an answer or a betahat error.

BETAHAT_FUZZ sets the number of inputs, for a longer run.
"""

import os
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import betahat as bh

ROUNDS = int(os.environ.get("BETAHAT_FUZZ", 1500))
NAMES = ["y", "x", "z", "g", "k", "t", "c", "d", "m", "X", "`a b`", "nope", "np.pi", "contr.sum"]
LITERALS = ["0", "1", "2", "-1", "2.5", "1e400", "9" * 30, "'a'", "True", "None", "[]", "[1, 'a']"]
CALLS = ["I", "C", "i", "Q", "log", "np.sqrt", "poly", "scale", "center", "bs", "cr", "lag", "diff"]
CALLS += ["where", "isin", "round", "clip", "minimum", "Treatment", "contr.poly", "contr.custom"]
OPTIONS = ["ref", "time", "by", "df", "levels", "raw", "knots", "step", "degree", "ddof", "base"]
SIGNS = ["+", "+", "-", "*", "/", ":", "**", "^", "%in%", "==", "<", "in", "&", "and", "|", "//"]
NOISE = [*"()[]{}`'\"~|.,=\\#\n\0 é", "[0]", "**", "not ", *NAMES, *SIGNS]


def data():
    numbers, n = np.random.default_rng(0), 40
    columns = {name: numbers.uniform(1, 3, n) for name in ("y", "x", "z", "a b")}
    return columns | {
        "g": np.array(list("abcd") * 10, object),
        "k": np.arange(n) % 3,
        "t": np.arange(n),
        "c": pd.Categorical(["u", "v"] * 20),
        "d": pd.date_range("2020", periods=n).to_numpy(),
        "m": np.where(np.arange(n) % 7, numbers.normal(size=n), np.nan),
        "X": numbers.normal(size=(n, 2)),
    }


def expression(draw, depth, names=NAMES, calls=CALLS):
    roll = draw.random()
    if not depth or roll < 0.35:
        return draw.choice(names if draw.random() < 0.8 else LITERALS)
    inner = lambda: expression(draw, depth - 1, names, calls)  # noqa: E731
    if roll < 0.7:
        more = [
            draw.choice(["", f"{draw.choice(OPTIONS)}="]) + inner()
            for _ in range(draw.choice([0, 0, 1, 2]))
        ]
        return f"{draw.choice(calls)}({', '.join([inner(), *more])})"
    joined = f"{inner()} {draw.choice(SIGNS)} {inner()}"
    return f"({joined})" if roll > 0.9 else joined


def damaged(draw, text):
    for _ in range(draw.choice([0, 0, 0, 1, 3])):
        at = draw.randrange(len(text) + 1)
        text = text[:at] + draw.choice(NOISE) + text[at + draw.randrange(3) :]
    return text


def outcomes(attempt, texts):
    answers, crashes = 0, {}
    for text in texts:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                warnings.simplefilter("ignore", bh.BetahatWarning)
                attempt(text)
            answers += 1
        except bh.BetahatError:
            pass
        except Exception as error:
            crashes.setdefault(f"{type(error).__name__}: {str(error)[:50]}", text)
    return answers, crashes


def test_formulas():
    draw, columns = random.Random(1), data()

    def formula():
        parts = [f"{expression(draw, 1) if draw.random() < 0.2 else 'y'} ~ {expression(draw, 3)}"]
        if draw.random() < 0.2:
            parts.append(
                expression(draw, 1) + draw.choice(["", "", "[x]", "^k", f"[{expression(draw, 1)}]"])
            )
        if draw.random() < 0.15:
            parts.append(f"{expression(draw, 1)} ~ {expression(draw, 2)}")
        return damaged(draw, " | ".join(parts))

    def attempt(text):
        fit = (bh.iv if text.count("~") > 1 else bh.ols)(text, columns)
        return str(fit), fit.predict(columns)

    answers, crashes = outcomes(attempt, [formula() for _ in range(ROUNDS)])
    assert crashes == {} and answers > ROUNDS / 20


@pytest.mark.parametrize("method", ["test", "combine"])
def test_hypotheses(method):
    draw, fit = random.Random(2), bh.ols("y ~ x * z + C(g) + `a b` + I(x**2)", data(), "HC1")
    names, calls = [*fit.coef.index, "C(g)", "`a b`"], ["exp", "log", "sqrt", "abs", ""]

    def text():
        sides = [expression(draw, 2, names, calls) for _ in range(draw.choice([1, 1, 2, 3]))]
        return damaged(draw, draw.choice([" = ", ", "]).join(sides))

    answers, crashes = outcomes(
        lambda t: str(getattr(fit, method)(t)), [text() for _ in range(ROUNDS)]
    )
    assert crashes == {} and answers > ROUNDS / 20


def test_what_stands_above_a_header(tmp_path):
    """The answer is the clean file's, or an error."""
    draw, path = random.Random(3), tmp_path / "data.csv"
    rows = [("y", "x"), *((i * i % 7, i) for i in range(12))]
    wanted = bh.ols("y ~ x", pd.DataFrame(rows[1:], columns=rows[0])).coef
    words = [
        "y",
        "x",
        "Table 1",
        "y on x",
        "2020",
        "é",
        "#",
        '"',
        ",",
        ";",
        "\t",
        " ",
        "\n",
        "\r\n",
    ]

    def content():
        above, separator = "".join(draw.choices(words, k=draw.randrange(8))), draw.choice(",;\t")
        return above + "\n" + "".join(f"{y}{separator}{x}\n" for y, x in rows)

    def attempt(text):
        path.write_bytes(text.encode())
        np.testing.assert_allclose(bh.ols("y ~ x", path).coef, wanted)

    answers, crashes = outcomes(attempt, [content() for _ in range(ROUNDS // 3)])
    assert crashes == {} and answers > ROUNDS / 6
