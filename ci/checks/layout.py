#!/usr/bin/env python3
"""Dependencies must point one way: between the folders of crates, and between the top-level modules of some crates."""

import graphlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders that a folder's crates may not depend on. Their tests may.
FORBIDDEN = {
    "core": {"fakes", "support", "harness", "bindings", "microtests"},
    "fakes": {"harness", "microtests"},
    "support": {"harness", "microtests"},
}
# The one decoder of users' text, which the core shares with the command.
FOR_ALL = {"support/text"}
# The crates that one crate may not depend on.
FORBIDDEN_CRATES = {
    "core/control": {"core/engine", "core/comm", "core/gpu", "core/net"},
    "core/engine": {"core/comm", "core/rocmwrap", "core/cudawrap", "core/amdsmi"},
}
WITHOUT_CIRCLES = ["core/control", "core/engine", "core/comm", "bindings/c"]


def wrong_arrows() -> Iterator[str]:
    """Describes each dependency between crates that points the wrong way."""
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1", "--no-deps"]))
    root = metadata["workspace_root"]
    for package in metadata["packages"]:
        user = Path(package["manifest_path"]).parent.relative_to(root)
        for dependency in package["dependencies"]:
            if "path" in dependency and dependency["kind"] != "dev":
                used = Path(dependency["path"]).relative_to(root)
                forbidden = FORBIDDEN.get(user.parts[0], set()) | FORBIDDEN_CRATES.get(str(user), set())
                if str(used) not in FOR_ALL and forbidden & {used.parts[0], str(used)}:
                    yield f"{user} may not depend on {used}"


def code(file: Path) -> str:
    """The text of a Rust file without its comments, whose links may point anywhere."""
    return re.sub(r"//.*", "", file.read_text())


def module_graph(source: Path) -> dict[str, set[str]]:
    """Gives each top-level module of a crate with the others that it names, directly or through a re-export."""
    root = code(source / "lib.rs")
    modules = set(re.findall(r"\bmod (\w+);", root))
    home = {module: module for module in modules}
    for module, names in re.findall(r"\buse (?:self::|crate::)?(\w+)::([^;]+);", root):
        if module in modules:
            home = dict.fromkeys(re.findall(r"\w+", names), module) | home
    graph: dict[str, set[str]] = {module: set() for module in modules}
    for file in source.rglob("*.rs"):
        path = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
        if path[0] in modules:
            to_root = rf"(?:crate::|(?<!::)(?:super::){{{len(path)}}})"
            for named in re.findall(rf"\b{to_root}(\w+|\{{[^;]*)", code(file)):
                firsts = re.findall(r"(?<![:\w])\w+", re.sub(r"::\{[^}]*\}", "", named))
                graph[path[0]] |= {home[name] for name in firsts if name in home} - {path[0]}
    return graph


def circles() -> Iterator[str]:
    """Describes a circle of modules in each crate that has one."""
    for crate in WITHOUT_CIRCLES:
        try:
            graphlib.TopologicalSorter(module_graph(Path(crate, "src"))).prepare()
        except graphlib.CycleError as error:
            yield f"the modules of {crate} import each other in a circle: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join([*wrong_arrows(), *circles()]) or 0)
