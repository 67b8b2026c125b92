"""Expressions to and from text. A literal means the decimal that is written, and nothing is executed."""

import itertools
import math
import re
import zlib
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import cache, reduce
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args
from platformdirs import user_cache_path

from reach.errors import InputError, suggestion
from reach.expression.functions import FUNCTIONS, MAX_KNOTS
from reach.expression.network import Output
from reach.expression.spelling import written_call
from reach.expression.tree import PI, Expr, apply, name, number

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 500
MAX_DIGITS = 800
MAX_POWER = 100_000  # of a literal exponent
MAX_DECADES = 308  # a literal, other than 0, lies between 1e-308 and 1e308

# A language that uses this grammar defines `whole`: what may stand alone, or in parentheses.
ARITHMETIC = r"""
?sum: product | sum "+" product -> add | sum _MINUS product -> sub | sum _DASH product -> dash
?product: signed | product _TIMES signed -> mul | product "/" signed -> div
?signed: power | (_MINUS | _DASH) signed -> neg | "+" signed
?power: atom | atom _POWER signed -> pow
?atom: NUMBER -> literal | NAME -> variable | NAME "(" sum ("," argument)* ")" -> call | "(" whole ")"
?argument: sum | "[" sum ("," sum)* ","? "]" -> listed
_MINUS: /[-−]/
_DASH: "–"
_TIMES: /[*×·]/
_POWER.1: /\^|\*\*/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-−–+]?[0-9]+)?/
NAME: /[^\W\d]\w*(\.[^\W\d]\w*)*/
%ignore /\s+/
"""

_CALLS = {key: function.arity for key, function in FUNCTIONS.items()} | {"rate": 1, "at": 2}
_OTHER_SPELLINGS = {"ln": "log(x)", "log2": "log(x)/log(2)", "pow": "x^n"}
_PLAIN_MINUS = str.maketrans("−–", "--")
# What is left of 5×10⁻³ when it is copied from a page.
_FLATTENED_POWER = re.compile(r"(?<![\w.^])10[−–]([0-9]{1,3})\b")
_OUT_OF_RANGE = f"is out of range. Keep numbers between 1e-{MAX_DECADES} and 1e{MAX_DECADES} in size."


def _operator(op: str) -> Any:
    return lambda self, *operands: _node(op, *operands)


@v_args(inline=True)
class Arithmetic(Transformer):
    """Builds nodes as the parser reduces, so that depth costs no recursion."""

    add, sub, mul, div, neg, pow = map(_operator, ("add", "sub", "mul", "div", "neg", "pow"))

    def dash(self, first: Any, second: Any) -> Expr:
        if numeric(first).is_number and numeric(second).is_number:
            raise InputError(
                f"'{brief(first)}–{brief(second)}' may be a range or a difference. "
                "Write [low, high], or subtract with '-'."
            )
        return _node("sub", first, second)

    def literal(self, token: Token) -> Expr:
        text = token.translate(_PLAIN_MINUS)
        digits, _, exponent = text.lower().partition("e")
        if len(digits) > MAX_DIGITS:
            raise InputError(f"The number {text[:20]}... has over {MAX_DIGITS} digits. Round it.")
        if len(exponent) > 6 or (Decimal(digits) and abs(Decimal(text).adjusted()) > MAX_DECADES):
            raise InputError(f"The number {text[:40]} {_OUT_OF_RANGE}")
        return _in_range(number(Fraction(Decimal(text)) if Decimal(digits) else 0))

    def variable(self, text: Token) -> Expr:
        return PI if text == "pi" else name(str(text))

    def listed(self, *items: Any) -> list[Expr]:
        return list(map(numeric, items))

    def in_mode(self, test: Expr) -> Any:
        """A language with conditions turns the name `mode(NAME)` into one."""
        raise InputError(f"{test} is true or false, but stands where a number should.")

    def call(self, token: Token, *operands: Any) -> Any:
        function = str(token)
        if function.rpartition(".")[2] == "mode":
            if len(operands) != 1 or getattr(operands[0], "op", None) not in ("name", "pi"):
                raise InputError("mode() takes the name of one mode, as in mode(heating).")
            return self.in_mode(name(f"{function}({operands[0]})"))
        if function == "interp":
            return _lookup(*operands)
        if function not in _CALLS:
            raise InputError(f"There is no function '{function}'.{_instead_of(function)}")
        if function in ("min", "max"):
            if len(operands) < 2:
                raise InputError(f"{function}() takes two or more arguments.")
            return reduce(lambda a, b: _node(function, a, b), operands)
        if len(operands) != (count := _CALLS[function]):
            raise InputError(f"{function}() takes {count} argument{'s' * (count > 1)}, not {len(operands)}.")
        return _node(function, *operands)


def is_mode_test(node: Expr) -> bool:
    """Whether it is a name `mode(NAME)`, to which a system with that mode gives a value."""
    return (
        node.op == "name" and node.value.partition("(")[0].rpartition(".")[2] == "mode" and "(" in node.value
    )


def _lookup(x: Any, *lists: Any) -> Expr:
    if len(lists) != 2 or not all(isinstance(items, list) for items in lists):
        raise InputError("interp() takes a quantity and two lists: interp(x, [0, 1, 2], [0, 5, 7]).")
    knots, values = lists
    if len(knots) != len(values):
        raise InputError(f"interp() has {len(knots)} knots but {len(values)} values. Give one for each.")
    if not 2 <= len(knots) <= MAX_KNOTS:
        raise InputError(f"interp() takes from 2 to {MAX_KNOTS:,} knots.")
    return _node("interp", x, *knots, *values)


def _instead_of(function: str) -> str:
    if function in _OTHER_SPELLINGS:
        return f" Write {_OTHER_SPELLINGS[function]}."
    listed = f" To multiply, write {function}*(...). The functions are {', '.join(FUNCTIONS)}."
    return (len(function) > 2 and suggestion(function, _CALLS)) or listed


def numeric(operand: Any) -> Expr:
    """The operand itself, unless a larger language has put something other than a quantity there."""
    if isinstance(operand, list):
        raise InputError("A list in [...] belongs in interp(). Group with round parentheses.")
    if not isinstance(operand, Expr):
        raise InputError(f"'{brief(operand)}' is true or false, but stands where a number should.")
    return operand


def _node(op: str, *operands: Any) -> Expr:
    *_, last = map(numeric, operands)
    if op == "pow" and last.is_number:
        if abs(last.value) > MAX_POWER:
            raise InputError(f"The exponent {float(last.value):g} is too large. The limit is {MAX_POWER:,}.")
        if operands[0].is_number and abs(_decades(operands[0].value) * last.value) > MAX_DECADES:
            raise InputError(f"The power {float(operands[0].value):g}^{float(last.value):g} {_OUT_OF_RANGE}")
    return _in_range(apply(op, *operands))


def _decades(value: Fraction) -> float:
    return math.log10(abs(value.numerator)) - math.log10(value.denominator) if value else 0.0


def _in_range(node: Expr) -> Expr:
    if node.is_number and abs(_decades(node.value)) > MAX_DECADES:
        raise InputError(f"A number of about 1e{_decades(node.value):.0f} {_OUT_OF_RANGE}")
    return node


def parser(grammar: str, builder: Arithmetic) -> Lark:
    """A parser for a language whose `grammar` adds to ARITHMETIC.

    Its tables take longer to build than a small proof, so they are cached. Lark replaces a damaged file.
    """
    grammar, folder = ARITHMETIC + grammar, user_cache_path("stlsynth") / "grammars"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    tables = folder / f"{zlib.crc32(grammar.encode()):08x}.pickle"
    return Lark(grammar, start="whole", parser="lalr", transformer=builder, cache=str(tables))


def read(text: str, language: Lark, hints: dict[str, str]) -> Any:
    """Parse within the limits. `hints` has advice for text that starts with each of its keys."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The text has over {MAX_CHARACTERS:,} characters. Split it into definitions.")
    if not text.strip():
        raise InputError("The text is empty. Write a number, an expression or a formula.")
    depths = [0, *itertools.accumulate(1 if c == "(" else -1 for c in text if c in "()")]
    if max(depths) > MAX_NESTING:
        raise InputError(f"Parentheses are nested over {MAX_NESTING} deep. Split the text into definitions.")
    if power := _FLATTENED_POWER.search(text):
        raise InputError(
            f"'{power[0]}' may be a power or a difference. Write 10^-{power[1]} or 10 - {power[1]}."
        )
    try:
        return language.parse(text)
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            advice = "A ')' is missing." if depths[-1] > 0 else "Complete it."
            raise InputError(f"'{_excerpt(text, len(text))}' ends too early. {advice}") from None
        position = error.pos_in_stream or 0
        found = str(token)[:20] if token else text[position]
        advice = next((hint for start, hint in hints.items() if text.startswith(start, position)), "")
        if found == ")" and min(depths) < 0:
            advice = "It closes no '('."
        elif not advice and (found[0].isalnum() or found == "("):
            advice = "An operator is missing before it; a product needs its '*'."
        place = f"at character {position + 1} of '{_excerpt(text, position)}'"
        raise InputError(f"Unexpected '{found}' {place}. {advice}".strip()) from None


def brief(part: Any) -> str:
    """An expression or formula, cut to a length that suits a message."""
    text = str(part)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _excerpt(text: str, position: int) -> str:
    start, end = max(position - 50, 0), position + 25
    return "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))


HINTS = {",": "Write decimals with a point.", "[": "Group with round parentheses.", "|": "Write abs(x)."}
_ARITHMETIC_HINTS = HINTS | dict.fromkeys("<>=≤≥", "This must be a quantity, not a comparison or equation.")


@cache
def _arithmetic() -> Lark:
    return parser("?whole: sum", Arithmetic())


def parse(text: str) -> Expr:
    """The expression that `text` spells."""
    return read(text, _arithmetic(), _ARITHMETIC_HINTS)


_SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(5)
# Each operator's symbol and tightness, and the tightness that its left and right operands need.
_INFIX = {
    "add": (" + ", _SUM, _SUM, _PRODUCT),
    "sub": (" - ", _SUM, _SUM, _PRODUCT),
    "mul": ("*", _PRODUCT, _PRODUCT, _SIGNED),
    "div": ("/", _PRODUCT, _PRODUCT, _SIGNED),
    "pow": ("^", _POWER, _ATOM, _SIGNED),
}


def show(root: Expr) -> str:
    """Text that parses back to the same expression, unless it holds a network."""
    # A stack, since a long sum is deeper than recursion allows. It holds text, and nodes with the tightness
    # that their places need.
    stack: list[Any] = [(root, _SUM)]
    words = []
    while stack:
        piece = stack.pop()
        if isinstance(piece, str):
            words.append(piece)
        else:
            level, pieces = _pieces(piece[0])
            stack += reversed(pieces if level >= piece[1] else ["(", *pieces, ")"])
    return "".join(words)


def _pieces(node: Expr) -> tuple[int, list[Any]]:
    """A node's tightness, and its text with its operands left in place."""
    if node.is_number:
        text = _literal(node.value)
        return _PRODUCT if "/" in text else _SIGNED if node.value < 0 else _ATOM, [text]
    if not node.args:
        return _ATOM, [node.value or node.op]
    op, args = written_call(node) or (node.op, list(node.args))
    if op == "neg":
        return _SIGNED, ["-", (args[0], _POWER)]
    if op in _INFIX:
        symbol, level, left, right = _INFIX[op]
        return level, [(args[0], left), symbol, (args[1], right)]
    pieces = [piece for operand in args for piece in (", ", (operand, _SUM))][1:]
    if op == "interp":
        pieces[1], pieces[len(args)] = ", [", "], ["
        pieces.append("]")
    return _ATOM, [f"{op.network!r}[{op.place}]" if isinstance(op, Output) else op, "(", *pieces, ")"]


def _literal(value: Fraction) -> str:
    places = value.denominator.bit_length()
    scaled = value * 10**places
    if scaled.denominator != 1:
        return f"{value.numerator}/{value.denominator}"
    sign, digits, _ = Decimal(scaled.numerator).as_tuple()
    zeros = len(list(itertools.takewhile(lambda digit: digit == 0, reversed(digits))))
    decimal = Decimal((sign, digits[: len(digits) - zeros], zeros - places)) if value else Decimal(0)
    return format(decimal, "f" if -5 < decimal.adjusted() < 10 else "e").replace("e+", "e")
