"""Reading a pattern in the language of TGrep2 (Rohde 2005) or of Tregex (Levy and Andrew 2006).

Where the same text means one thing in each, it is refused.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Literal, TypeVar

from chartless.errors import InputError
from chartless.text.words import written_form
from chartless.trees.descriptions import Description, by_expression, by_name
from chartless.trees.labels import category

# Reading and matching recurse over the pattern, though never over a tree, so a pattern's size is limited.
_MOST_NODES = 100
_MOST_CHARACTERS = 100_000

# A link may end in a dash, a quote or a backquote, unless that starts a label such as -NONE- or 's.
_DASH = r"-(?!NONE-|DFL-|[LR][RSC]B-)"
_WHICH_CHILD = rf"[,:#]|`(?!`)|'(?![a-z'])|{_DASH}"
_LINK = (
    rf"<\.\.\.|[<>.,]\+|<<<(?:-?[1-9]\d*)?|(?:<<|>>)(?:1|{_WHICH_CHILD})?|[<>](?:-?[1-9]\d*|{_WHICH_CHILD})?"
    rf"|[$%](?:\.\.|,,|\+\+|-{_DASH}|[.,+]|{_DASH})?|\.\.|,,|[.,~]|==|=(?=[\s(])"
)
_CONDITION_START = rf"[\s!?(]*+(?:\[|{_LINK})"
# TGrep2 would read the tags PRP$ and WP$ as a name and the link for sisters.
_NAME = r"(?:PRP|WP)\$(?=[\s|)\]};=]|$)|``?|[^][\s;:.,&|<>(){}$!@%`^=~\"/?]+"
_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_EXPRESSION = r"/((?:[^/\\]|\\.)*)/(i\b)?"
_VARIABLE = r"\s*#(\d{1,9})(%\w+)"
# With spaces, `NP = name` is Tregex's naming, and `__ = NP` TGrep2's link.
_NAMING = re.compile(r"=(\w+)|\s*=\s*([a-z]\w*)(?![\w|-])")
# After a link, as in `QP < #`, the sign is a tag.
_COMMENT = r"(?m:^)[ \t]*#.*|(?:(?<=[\w)\]}/\";*])|(?<=\w-))[ \t]+#(?!\d+%).*"
_MACRO = re.compile(rf"\s*@\s+(\w+)\s+((?:{_QUOTED}|{_EXPRESSION}|[^;\"/])+);")
_STAR_AS_TRACE = re.compile(r'NONE[-$/"]*\s*<[:,]?\s*(\*)(?![\w*?-])')
_ADVICE = 'a label or word with punctuation in it goes in double quotes, as in "," or "U.S."'

_Read = TypeVar("_Read")


@dataclass(eq=False, kw_only=True)
class Part:
    """A node, link or group of a pattern.

    A *key* is what ties distant nodes together: a node's name, a variable such as `%index`, or a print mark.

    Attributes:
        parts: A node's conditions, a link's target, or a group's members.
        binds: The keys for which this is the smallest part that holds all their nodes, each with those nodes.
        free: The keys that are used both inside and outside it. A print mark is free everywhere.
    """

    parts: list["Part"] = field(default_factory=list)
    binds: dict[str, list["Node"]] = field(default_factory=dict)
    free: dict[str, list["Node"]] = field(default_factory=dict)


@dataclass(eq=False)
class Node(Part):
    """What one node of a tree must be like.

    Attributes:
        descriptions: Its label must fit one of these, or with `negated` none. If there are none, any label will do.
        keys: For a variable, the group of the regular expression that it takes. Any other key takes the node itself.
        refers_to: The name, in a node that is written `=name`.
    """

    descriptions: list[Description] = field(default_factory=list)
    negated: bool = False
    keys: dict[str, int | None] = field(default_factory=dict)
    refers_to: str | None = None


@dataclass(eq=False)
class Link(Part):
    """The node stands in the relation `operator` to one like the target.

    Attributes:
        or_self: It may be that one itself.
        chain: What the nodes between the two must be like, in a link such as `<+(VP)`.
    """

    operator: str
    or_self: bool = False
    chain: Node | None = None


@dataclass(eq=False)
class Group(Part):
    """All, any or none of several conditions hold."""

    kind: Literal["all", "any", "none"]


@lru_cache(maxsize=256)
def read_pattern(text: str) -> list[Node]:
    """Return the first node of each of the patterns, which `;` or `|` separates.

    Raises:
        InputError: The pattern is malformed or ambiguous. The message points to the place.
    """
    text = _substituted(_COMMENT, lambda comment: " " * len(comment), text)
    while len(text) <= _MOST_CHARACTERS and (macro := _MACRO.match(text)):
        text = _substituted(rf"@{macro[1]}\b", lambda _: macro[2], text[macro.end() :])
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"the pattern has more than {_MOST_CHARACTERS:,} characters, with its macros written out")
    patterns = _Reader(text).patterns()
    for first in patterns:
        _place_keys(first, Counter(key for node in nodes_of(first) for key in node.keys))
    return patterns


def nodes_of(part: Part) -> Iterator[Node]:
    """Yield every node in a part of a pattern."""
    if node := part if isinstance(part, Node) else part.chain if isinstance(part, Link) else None:
        yield node
    for each in part.parts:
        yield from nodes_of(each)


def _substituted(token: str, replacement: Callable[[str], str], text: str) -> str:
    """Replace a token wherever it stands outside quotes and regular expressions."""
    tokens = f"(?P<token>{token})|{_QUOTED}|{_EXPRESSION}"
    return re.sub(tokens, lambda found: replacement(found[0]) if found["token"] else found[0], text)


def _place_keys(part: Part, uses: Counter[str]) -> None:
    """Fill in `binds` and `free`. The smaller the part that binds a key, the less is matched again for each value."""
    inside = {key: [part] for key in part.keys} if isinstance(part, Node) else {}
    for each in part.parts:
        _place_keys(each, uses)
        for key, nodes in each.free.items():
            inside[key] = inside.get(key, []) + nodes
    part.free = {key: nodes for key, nodes in inside.items() if len(nodes) < uses[key] or key.startswith("`")}
    part.binds = {key: nodes for key, nodes in inside.items() if key not in part.free and len(nodes) > 1}


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._at, self._size, self._depth = text, 0, 0, 0
        self._marks = (f"`{number}" for number in count())
        # The keys given so far, and those that may be used: one under `!` or in one branch of `|` is unknown outside.
        self._given: set[str] = set()
        self._visible: set[str] = set()

    def patterns(self) -> list[Node]:
        if star := _STAR_AS_TRACE.search(self._text):
            raise self._error('* is any node in TGrep2, and a trace in Tregex; write __ or "*"', star.start(1))
        found = [self._pattern()]
        while not self._at_end():
            if bar := self._take(r"\|"):
                before, after = self._text[: bar.start()].rstrip()[-1], self._text[bar.end() :].lstrip()[:1]
                is_between_labels = before not in ")]}" and after != "("
                found.append(self._pattern())
                if is_between_labels and bool(found[-2].parts) != bool(found[-1].parts):
                    advice = "write A|B with no spaces for two labels, or (A) | (B) for two patterns"
                    raise self._error(f"this | may separate labels or whole patterns; {advice}", bar.start())
            elif not self._take(";"):
                is_bracket = self._text[self._at] in ")]}"
                raise self._error(
                    "nothing opens this bracket" if is_bracket else f"expected a link such as <; {_ADVICE}"
                )
            elif not self._at_end():
                found.append(self._pattern())
        return found

    def _pattern(self) -> Node:
        self._given, self._visible = set(), set()
        first = self._linked_node()
        while self._take(":"):
            # TGrep2's segments start with a name. After any other node, Tregex would give the links to `first`.
            segment = self._linked_node() if self._take("(?==)") else self._node()
            first.parts.append(Link(":", parts=[segment]))
            if self._take(f"(?={_CONDITION_START})"):
                raise self._error("put a part after ':' in brackets, as in A : (B < C)")
        return first

    def _linked_node(self) -> Node:
        node = self._node()
        if condition := self._alternatives():
            node.parts.append(condition)
        return node

    def _node(self) -> Node:
        self._count()
        if quote := self._take("['\u2018](?=[A-Z(/])"):
            raise self._error(f"the mark for printing a node is a backquote, `; {_ADVICE}", quote.start())
        is_marked = self._take(r"`(?![`\s|)\]]|$)")
        if self._take(r"\("):
            node = self._inside(self._linked_node, ")")
        elif reference := self._take(r"([=~])\s*(\w+)"):
            if (name := reference[2]) not in self._given:
                raise self._error(
                    f"the name {name!r} is unknown; name a node first, as in NP={name}", reference.start()
                )
            node = Node(keys={self._used(name): None}, refers_to=name)
            node = node if reference[1] == "=" else Node(parts=[Link("~", parts=[node])])
        else:
            node = self._described_node()
        if naming := _NAMING.match(self._text, self._at):
            if (name := naming[1] or naming[2]) in self._given:
                raise self._error("each name must belong to one node")
            self._at, node.keys[self._used(name)] = naming.end(), None
        if is_marked:
            node.keys[next(self._marks)] = None
        return node

    def _used(self, key: str) -> str:
        if key in self._given - self._visible:
            raise self._error(f"{key!r} is given under !, ? or one side of |, and cannot be used outside")
        self._given.add(key)
        self._visible.add(key)
        return key

    def _described_node(self) -> Node:
        node, is_category = Node(negated=bool(self._take("!"))), False
        # A bar with spaces may also separate links, or outside brackets whole patterns.
        bar = re.compile((r"\s*\|" if self._depth else r"\|(?!\s)") + rf"(?!{_CONDITION_START}|\s*\()")
        while True:
            ignore_case = bool(self._take("i@"))
            is_category |= bool(self._take("@"))
            description = self._description(node, ignore_case=ignore_case)
            node.descriptions.append(_of_category(description) if is_category else description)
            if not (found := bar.match(self._text, self._at)):
                break
            self._at = found.end()
        if node.keys and (node.negated or len(node.descriptions) > 1):
            raise self._error("a variable such as #1%index needs a node that is one regular expression")
        return node

    def _description(self, node: Node, *, ignore_case: bool) -> Description:
        if found := self._take(rf"{_EXPRESSION}((?:{_VARIABLE})*)"):
            groups = {self._used(key): int(group) for group, key in re.findall(_VARIABLE, found[3])}
            node.keys |= groups
            try:
                return by_expression(found[1], ignore_case=ignore_case or bool(found[2]), groups=[*groups.values()])
            except InputError as error:
                raise self._error(str(error), found.start()) from None
        if quoted := self._take(_QUOTED):
            return by_name(written_form(re.sub(r"\\(.)", r"\1", quoted[1])), ignore_case=ignore_case)
        if plain := self._take(_NAME):
            return Description(bool) if plain[0] in ("*", "__") else by_name(plain[0], ignore_case=ignore_case)
        if self._text[self._at : self._at + 1] in ('"', "/"):
            raise self._error(f"this {self._text[self._at]} is never closed")
        raise self._error("expected a label or a word" + ("" if self._at_end() else f"; {_ADVICE}"))

    def _alternatives(self) -> Part | None:
        """Read any links. A key may be given in several branches, and is visible afterwards if it is in all."""
        before = (self._given.copy(), self._visible.copy())
        branches = [self._conjunction()]
        while branches[0].parts and self._take(rf"\|(?={_CONDITION_START})"):
            given, visible = self._given, self._visible
            self._given, self._visible = map(set.copy, before)
            branches.append(self._conjunction())
            self._given |= given
            self._visible &= visible
        return Group("any", parts=branches) if branches[0].parts else None

    def _conjunction(self) -> Part:
        found: list[Part] = []
        while condition := self._required() if found and self._take("&") else self._condition():
            found.append(condition)
        return Group("all", parts=found)

    def _required(self) -> Part:
        if condition := self._condition():
            return condition
        raise self._error("expected a link such as < or $")

    def _condition(self) -> Part | None:
        if modifier := self._take("[!?]"):
            self._count()
            visible = self._visible.copy()
            condition, self._visible = self._required(), visible
            if modifier[0] == "?":
                return Group("any", parts=[condition, Group("all")])
            if any(key.startswith("`") for node in nodes_of(condition) for key in node.keys):
                raise self._error("a node under ! is never found, so it cannot be marked to print", modifier.start())
            return Group("none", parts=[condition])
        if bracket := self._take(r"[\[(]"):
            self._count()
            return self._inside(lambda: self._alternatives() or self._required(), "]" if bracket[0] == "[" else ")")
        return self._link(link[0]) if (link := self._take(_LINK)) else None

    def _link(self, operator: str) -> Part:
        if operator == "<...":
            self._expect("{")
            return self._inside(self._child_list, "}")
        if re.compile(rf"[+1-9]|{_DASH}").match(self._text, self._at):
            raise self._error("no link is written like this; before a label that starts so, put a space")
        link = Link(operator)
        if re.fullmatch(r"[<>.,]\+", operator):
            bracket = self._take(r"[\[(]|(?=!?/)")
            if not bracket:
                raise self._error(f"expected the chain's label in brackets, as in {operator}(VP)")
            link.chain = self._inside(self._described_node, {"(": ")", "[": "]", "": ""}[bracket[0]])
            if link.chain.keys:
                raise self._error("the nodes of a chain cannot set a variable")
        elif or_self := re.compile(r"=(?!\w)").match(self._text, self._at):
            link.or_self, self._at = True, or_self.end()
        link.parts.append(self._node())
        return link

    def _child_list(self) -> Part:
        """Read `B ; C` as `<1 B <2 C !<3 __`."""
        links: list[Part] = []
        while self._take(";" if links else "(?!})"):
            links.append(Link(f"<{len(links) + 1}", parts=[self._linked_node()]))
        return Group("all", parts=[*links, Group("none", parts=[Link(f"<{len(links) + 1}", parts=[Node()])])])

    def _inside(self, read: Callable[[], _Read], closing: str) -> _Read:
        self._depth += 1
        found = read()
        self._depth -= 1
        self._expect(closing)
        return found

    def _take(self, token: str) -> re.Match[str] | None:
        """Move past the next token if it matches, and return the match."""
        found = None if self._at_end() else re.compile(token).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found

    def _at_end(self) -> bool:
        """Move past any spaces, and tell whether the pattern ends there."""
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        return self._at == len(self._text)

    def _expect(self, bracket: str) -> None:
        if not self._take(re.escape(bracket)):
            raise self._error(f"expected {bracket!r}")

    def _count(self) -> None:
        self._size += 1
        if self._size > _MOST_NODES:
            raise self._error(f"the pattern has more than {_MOST_NODES} nodes and brackets")

    def _error(self, cause: str, at: int | None = None) -> InputError:
        at, shown = self._at if at is None else at, re.sub(r"\s", " ", self._text)
        return InputError(f"the pattern is wrong at character {at + 1}: {cause}\n  {shown}\n  {' ' * at}^")


def _of_category(description: Description) -> Description:
    return description._replace(match=lambda label: description.match(category(label)))
