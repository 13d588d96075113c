"""SyntaxGym's predictions, such as `(5;%ambiguous%) > (5;%control%)`, parsed and evaluated without `eval`.

`(5;%name%)` is the surprisal of region 5 in the condition `name`, and `(*;%name%)` is the sum over all its regions.
From the tightest, the operators are `+ -`, then `< > =`, then `&`, then `|`. Round and square brackets both group.
"""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from chartless.errors import InputError

# The tolerances of `=` in SyntaxGym's own package.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-3, 1e-5
_TOKEN = re.compile(
    r"\(\s*(?P<region>[0-9]{1,9}|\*)\s*;\s*%(?P<condition>[^%]+)%\s*\)"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|\S"
)
_CLOSING = {"(": ")", "[": "]"}


class Reference(NamedTuple):
    """A region of a condition. The region `None` stands for all of them."""

    condition: str
    region: int | None


class _Operator(NamedTuple):
    symbol: str
    precedence: int
    takes: type
    gives: type
    apply: Callable[[Any, Any], Any]


def _is_close(left: float, right: float) -> bool:
    return abs(left - right) <= _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * abs(right)


_OPERATORS = {
    each.symbol: each
    for each in (
        _Operator("|", 1, bool, bool, operator.or_),
        _Operator("&", 2, bool, bool, operator.and_),
        _Operator("<", 3, float, bool, operator.lt),
        _Operator(">", 3, float, bool, operator.gt),
        _Operator("=", 3, float, bool, _is_close),
        _Operator("+", 4, float, float, operator.add),
        _Operator("-", 4, float, float, operator.sub),
    )
}


class Formula:
    """A parsed prediction. The constructor raises `InputError` if the text is not a well-formed comparison.

    Attributes:
        references: The regions that it names.
        is_ambiguous: It has `a | b & c`, which SyntaxGym's own package reads as `[a | b] & c`.
    """

    def __init__(self, text: str) -> None:
        self.is_ambiguous = False
        # In postfix order, so that no depth of brackets makes anything recurse.
        self._steps: list[float | Reference | _Operator] = []
        self._parse(text)
        self._check_types()
        self.references = list(dict.fromkeys(step for step in self._steps if isinstance(step, Reference)))

    def holds(self, surprisal: Callable[[Reference], float]) -> bool:
        """Tell whether the prediction is true, given the surprisal of each region."""
        stack: list[Any] = []
        for step in self._steps:
            if isinstance(step, _Operator):
                stack[-2:] = [step.apply(*stack[-2:])]
            else:
                stack.append(surprisal(step) if isinstance(step, Reference) else step)
        return bool(stack[0])

    def _parse(self, text: str) -> None:
        """Dijkstra's shunting-yard algorithm. `waiting` holds operators, and the brackets that are due to close."""
        waiting: list[_Operator | str] = []
        wants_value = True
        for match in _TOKEN.finditer(text):
            token = match.group()
            if wants_value and match["region"]:
                region = None if match["region"] == "*" else int(match["region"])
                self._steps.append(Reference(match["condition"], region))
                wants_value = False
            elif wants_value and match["number"]:
                self._steps.append(float(token))
                wants_value = False
            elif wants_value and token in _CLOSING:
                waiting.append(_CLOSING[token])
            elif wants_value and token in "+-":
                # A sign is a sum or difference with zero, which binds tighter than anything else.
                self._steps.append(0.0)
                waiting.append(_OPERATORS[token]._replace(precedence=5))
            elif not wants_value and token in _OPERATORS:
                self._release(waiting, _OPERATORS[token].precedence)
                self.is_ambiguous |= token == "&" and waiting[-1:] == [_OPERATORS["|"]]
                waiting.append(_OPERATORS[token])
                wants_value = True
            else:
                self._release(waiting, 0)
                if wants_value or waiting[-1:] != [token]:
                    expected = "a region such as (1;%name%), a number or a bracket" if wants_value else "an operator"
                    expected += f" or {waiting[-1]!r}" if waiting and not wants_value else ""
                    found = text[match.start() :][:20]
                    raise InputError(f"expected {expected} at character {match.start() + 1}, not {found!r}")
                waiting.pop()
        self._release(waiting, 0)
        if wants_value or waiting:
            raise InputError(f"the formula ends where {'a value' if wants_value else repr(waiting[-1])} is due")

    def _release(self, waiting: list[_Operator | str], precedence: int) -> None:
        while waiting and isinstance(top := waiting[-1], _Operator) and top.precedence >= precedence:
            self._steps.append(top)
            waiting.pop()

    def _check_types(self) -> None:
        stack: list[type] = []
        for step in self._steps:
            if not isinstance(step, _Operator):
                stack.append(float)
            elif stack[-2:] == [step.takes] * 2:
                stack[-2:] = [step.gives]
            else:
                needed = "a comparison" if step.takes is bool else "a surprisal or a number"
                raise InputError(f"{step.symbol!r} needs {needed} on each side")
        if stack != [bool]:
            raise InputError("the formula compares nothing; it needs <, > or =")
