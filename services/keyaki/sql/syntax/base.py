"""What all the rules share: the cursor over tokens, names, lists and syntax errors."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import NoReturn, TypeVar

from sqlglot import Parser, Token, TokenError, TokenType, exp

from keyaki.core.errors import Position, QueryError, unsupported
from keyaki.sql.limits import MAX_BRACKET_DEPTH, MAX_QUERY_CHARACTERS, too_complex
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.tokens import RESERVED, STRINGS, Tokenizer, unquote

_Item = TypeVar("_Item")
_Node = TypeVar("_Node", bound=Node)

_NOT_WORDS = STRINGS | {TokenType.IDENTIFIER, TokenType.HEX_STRING}
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class BaseParser(Parser):
    """A rule consumes its syntax or raises. None backtracks, which keeps parsing linear."""

    def __init__(self, text: str) -> None:
        super().__init__()
        if len(text) > MAX_QUERY_CHARACTERS:
            raise QueryError(
                "The query is too large. The maximum standard SQL query length is "
                f"{MAX_QUERY_CHARACTERS / 1024:.2f}K characters, including comments and white "
                "space characters."
            )
        self.sql = text.removeprefix("\ufeff")
        self._line_starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", self.sql))]
        self._tokens = self._tokenize()
        self._tokens_size = len(self._tokens)
        # Keywords and punctuation, in upper case. The padding is for looking past the end.
        self._words = ["" if t.token_type in _NOT_WORDS else t.text.upper() for t in self._tokens]
        self._words += [""] * 4
        self._closers = self._pair_brackets()
        self._advance(0)

    def _tokenize(self) -> list[Token]:
        if broken := _SURROGATE.search(self.sql):
            raise self.error("The text is not valid Unicode", broken.start())
        tokenizer = Tokenizer()
        try:
            found = tokenizer.tokenize(self.sql)
        except TokenError:
            opener = self.sql[tokenizer.offset : tokenizer.offset + 1]
            what = {"/": "comment", "`": "identifier literal"}.get(opener, "string literal")
            raise self.error(f"Unclosed {what}", tokenizer.offset) from None
        for token in found:
            if token.token_type is TokenType.VAR and (odd := _NOT_IN_NAMES.search(token.text)):
                raise self.error(f'Illegal input character "{odd[0]}"', token.start + odd.start())
        return found

    def _pair_brackets(self) -> dict[int, int]:
        closers: dict[int, int] = {}
        opened: list[int] = []
        for index, word in enumerate(self._words):
            if word in ("(", "["):
                opened.append(index)
                if len(opened) > MAX_BRACKET_DEPTH:
                    cause = f"brackets nest more than {MAX_BRACKET_DEPTH} deep"
                    raise too_complex(cause, self.place(self._tokens[index].start))
            elif word in (")", "]") and opened:
                closers[opened.pop()] = index
        return closers

    def whole(self, rule: Callable[[], _Item]) -> _Item:
        result = rule()
        if self._curr:
            self.expected("end of input")
        return result

    @property
    def word(self) -> str:
        return self._words[self._index]

    @property
    def here(self) -> int:
        return self._curr.start if self._curr else len(self.sql.rstrip())

    @property
    def adjacent(self) -> bool:
        """Whether nothing stands between the last token and this one."""
        return bool(self._curr) and self._curr.start == self._prev.end + 1

    def peek(self, ahead: int = 1) -> str:
        return self._words[self._index + ahead]

    def at(self, *words: str) -> bool:
        return self.word == words[0] and self._match_text_seq(*words, advance=False)

    def accept(self, *words: str) -> bool:
        return self.word == words[0] and self._match_text_seq(*words)

    def accept_any(self, *words: str) -> str | None:
        return self._prev.text.upper() if self._match_texts(words) else None

    def expect(self, *words: str) -> None:
        for word in words:
            self.expect_any(word)

    def expect_any(self, *words: str) -> str:
        shown = (f"keyword {word}" if word[0].isalpha() else f'"{word}"' for word in words)
        return self.accept_any(*words) or self.expected(" or ".join(shown))

    def listed(self, rule: Callable[[], _Item]) -> list[_Item]:
        return self._parse_csv(rule)

    def wrapped(self, rule: Callable[[], _Item]) -> _Item:
        self.expect("(")
        result = rule()
        self.expect(")")
        return result

    def wrapped_list(self, rule: Callable[[], _Item], empty: bool = False) -> list[_Item]:
        return self.wrapped(lambda: [] if empty and self.at(")") else self.listed(rule))

    def node(self, kind: type[_Node], start: int, /, **args: object) -> _Node:
        made = kind(**args)
        made.meta["position"] = self.place(start)
        return made

    def text_since(self, start: int) -> str:
        return self.sql[start : self._prev.end + 1]

    def is_name(self, token: Token) -> bool:
        if token.token_type is TokenType.VAR:
            return token.text.upper() not in RESERVED
        return token.token_type is TokenType.IDENTIFIER

    def name(self, reserved_too: bool = False) -> str:
        token = self._curr
        if token.token_type is TokenType.IDENTIFIER:
            quoted = str(self._quoted())
            if not quoted:
                raise self.error("Invalid empty identifier", token.start)
            return quoted
        if token.token_type is not TokenType.VAR or not (reserved_too or self.is_name(token)):
            self.unexpected()
        self._advance()
        return token.text

    def identifier(self, reserved_too: bool = False) -> Node:
        return self.node(exp.Identifier, self.here, this=self.name(reserved_too))

    def alias(self) -> str | None:
        return self.name() if self.accept("AS") or self.is_name(self._curr) else None

    def aliased(self, start: int, value: Node, alias: object) -> Node:
        return value if alias is None else self.node(exp.Alias, start, this=value, alias=alias)

    def _quoted(self) -> str | bytes:
        start = self.here
        self._advance()
        try:
            return unquote(self.text_since(start))
        except QueryError as error:
            raise QueryError(error.message, position=self.place(start)) from None

    def strings(self) -> str | bytes:
        """One literal, which may be written in several pieces."""
        parts = [self._quoted()]
        while self._curr.token_type in STRINGS:
            if self.adjacent:
                raise self.error(
                    "Concatenated literals must be separated by whitespace or comments"
                )
            parts.append(self._quoted())
            if type(parts[-1]) is not type(parts[0]):
                raise self.error(
                    "String and bytes literals cannot be concatenated", self._prev.start
                )
        return parts[0][:0].join(parts)  # type: ignore[arg-type]

    def string(self) -> str:
        start = self.here
        if self._curr.token_type not in STRINGS:
            self.expected("string literal")
        value = self.strings()
        if isinstance(value, bytes):
            raise self.error("Expected string literal but got bytes literal", start)
        return value

    def place(self, offset: int) -> Position:
        line = bisect_right(self._line_starts, offset)
        return Position(line, offset - self._line_starts[line - 1] + 1)

    def error(self, message: str, offset: int | None = None) -> QueryError:
        place = self.place(self.here if offset is None else offset)
        return QueryError(f"Syntax error: {message}", position=place)

    def expected(self, what: str) -> NoReturn:
        raise self.error(f"Expected {what} but got {self._describe()}")

    def unexpected(self) -> NoReturn:
        raise self.error(f"Unexpected {self._describe()}")

    def refuse(self, feature: str) -> NoReturn:
        raise unsupported(feature, self.place(self.here))

    def _describe(self) -> str:
        token = self._curr
        if not token:
            return "end of script"
        source = self.sql[token.start : token.end + 1][:50]
        match token.token_type:
            case TokenType.VAR if self.word in RESERVED:
                return f"keyword {self.word}"
            case TokenType.VAR:
                return f'identifier "{source}"'
            case TokenType.IDENTIFIER:
                return f"identifier {source}"
            case kind if kind in STRINGS:
                return f"string literal {source}"
            case TokenType.NUMBER:
                return f'{"integer" if source.isdigit() else "floating point"} literal "{source}"'
        return f'"{source}"'
