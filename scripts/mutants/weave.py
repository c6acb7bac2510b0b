"""Compiles all the mutants that cargo-mutants lists into one build, where `MUTANT=n` switches one on."""

import json
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import tree_sitter
import tree_sitter_rust

PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_rust.language()))
# Wider than any expression, so that a change to a whole function goes around all the others.
WHOLE = 10**9


@dataclass
class Mutant:
    number: int
    name: str
    file: str
    genre: str
    # What identifies it when lines move.
    key: str
    # Insertions, as a byte offset, an order among those at that offset, and text.
    insertions: list
    viable: bool = True
    # For a deleted arm, the offset of its `match`.
    match_start: int = -1


def offset(source, place):
    lines = source.split(b"\n")[: place["line"]]
    return sum(len(line) + 1 for line in lines[:-1]) + len(lines[-1].decode()[: place["column"] - 1].encode())


def enclosing(node, kind):
    while node.type != kind:
        node = node.parent
    return node


def prepare(number, listed, source, tree):
    start, end = (offset(source, listed["span"][side]) for side in ("start", "end"))
    node = tree.root_node.descendant_for_byte_range(start, end)
    switch, new = b"crate::mutant(%d)" % number, listed["replacement"].encode()
    place, change = listed["name"].split(" ", 1)
    line = source.split(b"\n")[listed["span"]["start"]["line"] - 1].decode().strip()
    key = f"{listed['file']} {change}|{line}|{listed['span']['start']['column']}"
    mutant = Mutant(number, listed["name"], listed["file"], listed["genre"], key, [])

    def around(first, last, width, before, after):
        mutant.insertions = [(first, (1, -width, number), before), (last, (0, width, -number), after)]

    def choose(node, instead):
        width = node.end_byte - node.start_byte
        around(node.start_byte, node.end_byte, width, b"(if %s { %s\n} else {" % (switch, instead), b"})")

    if mutant.genre == "FnValue" and "impl Iterator" in listed["function"]["return_type"]:
        body = enclosing(node, "function_item").child_by_field_name("body")
        before = b"if %s { crate::Either::Left(%s) } else { crate::Either::Right({" % (switch, new)
        around(body.start_byte + 1, body.end_byte - 1, WHOLE, before, b"}) }")
    elif mutant.genre == "FnValue":
        around(start, start, WHOLE, b"if %s { return %s; }" % (switch, new), b"")
    elif mutant.genre in ("BinaryOperator", "UnaryOperator"):
        # The whole chain of operators, since a new one may bind differently.
        node = node.parent
        while node.parent.type == "binary_expression":
            node = node.parent
        choose(node, source[node.start_byte : start] + new + source[end : node.end_byte])
        # Only `&&` can join a `let`.
        mutant.viable = node.type != "let_chain"
    elif mutant.genre == "MatchArmGuard":
        choose(node, new)
    elif mutant.genre == "MatchArm":
        pattern = enclosing(node, "match_arm").child_by_field_name("pattern")
        joint = b" && !" if pattern.child_by_field_name("condition") else b" if !"
        mutant.insertions = [(pattern.end_byte, (0, WHOLE, 0), joint + switch)]
        mutant.match_start = enclosing(pattern, "match_expression").child_by_field_name("value").start_byte
    elif mutant.genre == "StructField":
        node = enclosing(node, "struct_expression")
        choose(node, source[node.start_byte : start] + re.sub(rb"^\s*,", b"", source[end : node.end_byte]))
    else:
        raise SystemExit(f"{place}: cargo-mutants has a new genre, {mutant.genre}")
    return mutant


def write(root, sources, mutants):
    """Writes the viable mutants into their files, and returns where the text of each went."""
    places = defaultdict(list)
    for file, source in sources.items():
        text, done = b"", 0
        insertions = [(*each, mutant.number) for mutant in mutants if mutant.viable and mutant.file == file for each in mutant.insertions]
        for at, _, inserted, number in sorted(insertions):
            text, done = text + source[done:at], at
            places[file].append((len(text), len(text) + len(inserted), mutants[number]))
            text += inserted
        (root / file).write_bytes(text + source[done:])
    return places


def culprits(error, places):
    """The mutants that a compiler error is about."""
    spans = sorted(error["spans"], key=lambda span: ("expected because" not in (span["label"] or ""), not span["is_primary"]))
    for span in spans:
        while span["expansion"] and span["file_name"] not in places:
            span = span["expansion"]["span"]
        at, inserted = span["byte_start"], places.get(span["file_name"], [])
        if "non-exhaustive" in error["message"]:
            original = at - sum(last - first for first, last, _ in inserted if last <= at)
            return [mutant for *_, mutant in inserted if mutant.match_start == original]
        if found := [mutant for first, last, mutant in inserted if first <= at < last]:
            return found[:1]
    return []


def weave(root, package, files, library, environment):
    run = {"cwd": root, "env": environment, "capture_output": True, "text": True}
    listing = json.loads(subprocess.run(["cargo", "mutants", "--list", "--json", "-p", package, "-f", files], check=True, **run).stdout)
    sources = {listed["file"]: (root / listed["file"]).read_bytes() for listed in listing}
    trees = {file: PARSER.parse(source) for file, source in sources.items()}
    mutants = [prepare(number, listed, sources[listed["file"]], trees[listed["file"]]) for number, listed in enumerate(listing)]
    with open(root / library, "a") as crate:
        crate.write(Path(__file__).with_name("switch.rs").read_text())
    while True:
        places = write(root, sources, mutants)
        checked = subprocess.run(["cargo", "check", "-p", package, "--message-format=json"], **run)
        if checked.returncode == 0:
            return mutants
        messages = (json.loads(line).get("message") for line in checked.stdout.splitlines())
        errors = [message for message in messages if message and message["level"] == "error"]
        unviable = [mutant for error in errors for mutant in culprits(error, places)]
        if not unviable:
            raise SystemExit("".join(error["rendered"] for error in errors) + checked.stderr)
        for mutant in unviable:
            mutant.viable = False
