"""SyntaxGym's predictions, such as `(5;%ambiguous%) > (5;%control%)`, parsed and evaluated without `eval`.

`(5;%name%)` is the surprisal of region 5 in the condition `name`, and `(*;%name%)` is the sum over all its regions.
From the tightest, the operators are `+ -`, then `< > =`, then `&`, then `|`. Round and square brackets both group.
"""

import ast
import re
from collections.abc import Callable
from typing import NamedTuple

from chartless.errors import InputError

# The tolerances of `=` in SyntaxGym's own package.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-3, 1e-5
_TOKEN = re.compile(
    r"\(\s*(?P<region>[0-9]{1,9}|\*)\s*;\s*%(?P<condition>[^%]+)%\s*\)"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|\S"
)
# How each symbol is written for Python's parser. Round brackets become a set's, so that the parsed tree keeps them.
_IN_PYTHON = {"&": "and", "|": "or", "=": "==", "(": "{", ")": "}"} | {symbol: symbol for symbol in "+-<>[]"}


class Reference(NamedTuple):
    """A region of a condition. The region `None` stands for all of them."""

    condition: str
    region: int | None


Surprisal = Callable[[Reference], float]


class Formula:
    """A parsed prediction. The constructor raises `InputError` if the text is not a well-formed comparison.

    Attributes:
        references: The regions that it names.
        is_ambiguous: It has `a | b & c`, which SyntaxGym's own package reads as `[a | b] & c`.
    """

    def __init__(self, text: str) -> None:
        self.references: list[Reference] = []
        try:
            self._tree = ast.parse(" ".join(map(self._in_python, _TOKEN.finditer(text))), mode="eval").body
            self.holds(lambda reference: 0.0)
        except SyntaxError:
            raise InputError(f"{text[:200]!r} lacks a value or an operator, or its brackets are wrong") from None
        except (RecursionError, MemoryError):
            raise InputError("the formula is too long") from None
        # An `&` can stand directly under another operator of logic only if that is `|`.
        logical = (node for node in ast.walk(self._tree) if isinstance(node, ast.BoolOp))
        self.is_ambiguous = any(isinstance(later, ast.BoolOp) for node in logical for later in node.values[1:])

    def holds(self, surprisal: Surprisal) -> bool:
        """Tell whether the prediction is true, given the surprisal of each region."""
        return self._truth(self._tree, surprisal)

    def _in_python(self, token: re.Match[str]) -> str:
        if token["region"]:
            region = None if token["region"] == "*" else int(token["region"])
            self.references.append(Reference(token["condition"], region))
            return f"_{len(self.references) - 1}"
        if token["number"]:
            return f"{token[0]}." if token[0].isdecimal() else token[0]
        if token[0] not in _IN_PYTHON:
            expected = "a region such as (1;%name%), a number, an operator or a bracket"
            raise InputError(f"expected {expected} at character {token.start() + 1}, not {token[0]!r}")
        return _IN_PYTHON[token[0]]

    def _truth(self, node: ast.expr, surprisal: Surprisal) -> bool:
        match node:
            case ast.List([inner]) | ast.Set([inner]):
                return self._truth(inner, surprisal)
            case ast.BoolOp(operator, parts):
                verdicts = [self._truth(part, surprisal) for part in parts]
                return all(verdicts) if isinstance(operator, ast.And) else any(verdicts)
            case ast.Compare(one, [operator], [other]):
                left, right = self._number(one, surprisal), self._number(other, surprisal)
                if isinstance(operator, ast.Eq):
                    return abs(left - right) <= _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * abs(right)
                return left < right if isinstance(operator, ast.Lt) else left > right
        raise InputError("the formula, and each side of & and |, must compare two values with <, > or =")

    def _number(self, node: ast.expr, surprisal: Surprisal) -> float:
        match node:
            case ast.List([inner]) | ast.Set([inner]) | ast.UnaryOp(ast.UAdd(), inner):
                return self._number(inner, surprisal)
            case ast.UnaryOp(ast.USub(), inner):
                return -self._number(inner, surprisal)
            case ast.BinOp(one, operator, other):
                left, right = self._number(one, surprisal), self._number(other, surprisal)
                return left + right if isinstance(operator, ast.Add) else left - right
            case ast.Constant(float(value)):
                return value
            case ast.Name(name):
                return surprisal(self.references[int(name[1:])])
        raise InputError("+, -, <, > and = need a surprisal or a number on each side")
