"""Reads a command line into the simple commands that it would run. What is not plainly understood is a problem."""

import functools
import os
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import revealed

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_JUDGED_CHARACTERS = 20_000

_GROUPS = {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "redirected_statement"}
_PUNCTUATION = {";", "&", "&&", "||", "|", "|&", "(", ")", "{", "}", "!", "$(", "<("}
_READS = {"<"}
_WRITES = {">", ">>", ">|", "&>", "&>>"}
_BETWEEN_WORDS = re.compile(rb"[ \t]+(\\\n[ \t]*)*")
_BETWEEN_COMMANDS = re.compile(rb"([ \t\n]|(?<=[ \t])\\\n)*")
_PLAIN_WORD = re.compile(r"""(\\[^\n]|[^\s\\$`"'<>|&;()])+""")
_PLAIN_IN_QUOTES = re.compile(r'(\\[^\n]|[^\\$`"]|\$(?=[\s|)]|$))*')
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|\?)|\$\{[A-Za-z_]\w*\}")
# The shell expands `{a,b}`, `{1..3}`, `x=~` and `~user` in ways that are not worked out here.
_BRACES_OR_ODD_TILDE = re.compile(r"\{.*(,|\.\.).*\}|[=:]~|^~[^/]")
# Python's glob reads `[^a]` and `[[:alpha:]]` differently from the shell.
_BRACKETS_UNLIKE_GLOB = re.compile(r"\[[\^\[]")


@frozen
class Word:
    """One word of a command, with its quotes and escapes removed."""

    # None when it is known only once the command runs.
    text: str | None
    # The word as a glob pattern, when the shell would expand it.
    pattern: str = ""
    # It is computed, and the shell may then expand it as a pattern.
    may_become_pattern: bool = False


@dataclass
class Simple:
    """One program with its arguments, and the names of the variables that are set for it."""

    words: list[Word] = field(default_factory=list)
    assigned: list[str] = field(default_factory=list)
    # Its input is the output of the command before it.
    is_piped_into: bool = False


@dataclass
class Script:
    """All that a command line would run and redirect. If `problem` is set, the lists are incomplete."""

    commands: list[Simple] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)
    problem: str = ""


class _NotUnderstoodError(Exception):
    """Ends the reading at syntax that cannot be judged. Its message completes "it uses …"."""


@functools.cache
def _bash() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def parse(command: str) -> Script:
    from tree_sitter import Parser

    if len(command) > MAX_JUDGED_CHARACTERS:
        return Script(problem="it is too long to judge")
    if revealed(command) != command:
        return Script(problem="it holds control or invisible characters")
    reader = _Reader(command.encode())
    root = Parser(_bash()).parse(reader.source).root_node
    try:
        if root.has_error:
            raise _NotUnderstoodError("shell syntax that could not be read")
        reader.check_gap(0, root.start_byte, _BETWEEN_COMMANDS)
        reader.check_gap(root.end_byte, len(reader.source), _BETWEEN_COMMANDS)
        reader.statement(root)
    except _NotUnderstoodError as error:
        reader.script.problem = f"it uses {error}"
    except RecursionError:
        reader.script.problem = "it uses deep nesting"
    return reader.script


class _Reader:
    """Walks tree-sitter's tree of a command line, and fills in a `Script`.

    The grammar and bash disagree in corners (a backslash after a newline, backticks in a here-document),
    so the text of every leaf, and of every gap between nodes, is checked as well as the tree.
    """

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.script = Script()

    def text(self, node: "Node") -> str:
        return self.source[node.start_byte : node.end_byte].decode("utf-8", "replace")

    def check_gap(self, start: int, end: int, allowed: re.Pattern[bytes]) -> None:
        if start < end and not allowed.fullmatch(self.source, start, end):
            raise _NotUnderstoodError("unusual spacing or escapes")

    def children(self, node: "Node", between: re.Pattern[bytes]) -> "list[Node]":
        for before, after in pairwise(node.children):
            self.check_gap(before.end_byte, after.start_byte, between)
            touching = before.end_byte == after.start_byte and before.is_named and after.is_named
            if touching and not (after.type.endswith("_redirect") or before.type == "file_descriptor"):
                raise _NotUnderstoodError("unusual spacing or escapes")
        return node.children

    def statement(self, node: "Node") -> None:
        if node.type in _GROUPS or node.type in ("command_substitution", "process_substitution"):
            for child in self.children(node, _BETWEEN_COMMANDS):
                if child.is_named or child.type not in _PUNCTUATION:
                    self.statement(child)
        elif node.type == "command":
            self.command(node)
        elif node.type == "file_redirect":
            self.redirect(node)
        elif node.type == "herestring_redirect":
            for child in self.children(node, _BETWEEN_WORDS)[1:]:
                self.word(child)
        elif not self.is_comment(node):
            raise _NotUnderstoodError(_name_of(node))

    def is_comment(self, node: "Node") -> bool:
        """To bash, a `#` starts a comment only at the start of a word."""
        before = self.source[node.start_byte - 1 : node.start_byte]
        return node.type == "comment" and before in (b"", b" ", b"\t", b"\n")

    def command(self, node: "Node") -> None:
        before = self.source[: node.start_byte].rstrip()
        simple = Simple(is_piped_into=before.endswith((b"|", b"|&")) and not before.endswith(b"||"))
        for child in self.children(node, _BETWEEN_WORDS):
            if child.type == "variable_assignment":
                name, _, *values = child.children
                simple.assigned.append(self.text(name))
                if any(self.word(value).text is None for value in values):
                    raise _NotUnderstoodError("a computed variable")
            elif child.type.endswith("_redirect"):
                self.statement(child)
            else:
                simple.words.append(self.word(child.children[0] if child.type == "command_name" else child))
        if not simple.words:
            raise _NotUnderstoodError("a variable assignment")
        self.script.commands.append(simple)

    def redirect(self, node: "Node") -> None:
        parts = [child for child in self.children(node, _BETWEEN_WORDS) if child.type != "file_descriptor"]
        if len(parts) != 2:  # The grammar mistakes arguments after a redirect for further targets.
            raise _NotUnderstoodError("arguments after a redirect")
        operator, target = parts[0].type, self.word(parts[1])
        if operator == ">&" and target.text in ("1", "2"):
            return
        if operator not in _READS | _WRITES:
            raise _NotUnderstoodError(f"the redirect {operator}")
        if target.text == "/dev/null":
            return
        if operator in _READS:
            self.script.reads.append(target)
        else:
            self.script.writes.append(target)

    def word(self, node: "Node") -> Word:
        nodes = node.children if node.type == "concatenation" else [node]
        if any(before.end_byte != after.start_byte for before, after in pairwise(nodes)):
            raise _NotUnderstoodError("unusual spacing or escapes")
        pieces = [self.piece(each) for each in nodes]
        characters = [character for piece in pieces for character in piece or []]
        # Quoted characters are masked, so that the patterns below see only what the shell would act on.
        bare = "".join(character if not quoted else "_" for character, quoted in characters)
        if None in pieces or _BRACES_OR_ODD_TILDE.search(bare) or _BRACKETS_UNLIKE_GLOB.search(bare):
            return Word(None, may_become_pattern=bool(re.search(r"[*?\[]", bare)) or any(map(self.is_chosen, nodes)))
        if bare.startswith("~"):
            characters = [(character, True) for character in os.path.expanduser("~")] + characters[1:]
        text = "".join(character for character, _ in characters)
        if not re.search(r"[*?\[]", bare):
            return Word(text)
        # Brackets make a quoted wildcard match only itself.
        pattern = "".join(f"[{each}]" if quoted and each in "*?[" else each for each, quoted in characters)
        return Word(text, pattern)

    def is_chosen(self, node: "Node") -> bool:
        """Whether it is an unquoted expansion whose text the line itself can choose. `$_` is the last argument."""
        return node.type == "command_substitution" or self.text(node).strip() in ("$_", "${_}")

    def piece(self, node: "Node") -> list[tuple[str, bool]] | None:
        """Each character of part of a word, and whether it is quoted. None if the part is computed."""
        text = self.text(node)
        if node.type in ("word", "number") and _PLAIN_WORD.fullmatch(text):
            return [(each[-1], len(each) > 1) for each in re.findall(r"\\.|.", text)]
        if node.type == "raw_string":
            return [(character, True) for character in text[1:-1]]
        if node.type == "string" and text.startswith('"'):
            return self.quoted(node)
        if node.type in ("simple_expansion", "expansion") and _VARIABLE.fullmatch(text.lstrip(" ")):
            return None
        if node.type in ("command_substitution", "process_substitution"):
            self.statement(node)
            return None
        if node.type == "brace_expression" and re.fullmatch(r"\{\d+\.\.\d+\}", text):
            return None
        raise _NotUnderstoodError(_name_of(node))

    def quoted(self, node: "Node") -> list[tuple[str, bool]] | None:
        computed = [child for child in node.named_children if child.type != "string_content"]
        # In pairs, these are the start and end of each stretch of plain text between the quotes and the expansions.
        edges = [node.start_byte + 1, *(at for child in computed for at in child.byte_range), node.end_byte - 1]
        literals = [self.source[start:end].decode() for start, end in zip(edges[::2], edges[1::2], strict=True)]
        if not all(_PLAIN_IN_QUOTES.fullmatch(literal) for literal in literals):
            raise _NotUnderstoodError("an expansion inside quotes")
        for child in computed:
            self.piece(child)
        return None if computed else [(each, True) for each in re.sub(r'\\([$`"\\])', r"\1", literals[0])]


def _name_of(node: "Node") -> str:
    names = {"heredoc_redirect": "a here-document", "`": "backticks", "word": "an unusual word"}
    return names.get(node.type) or f"shell syntax that is not judged ({node.type.replace('_', ' ')})"
