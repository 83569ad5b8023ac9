"""The source files of a user's own network, found without running them."""

import ast
from pathlib import Path

from wrn_train.errors import UserError
from wrn_train.files import digest, file_digest


def split_factory(factory: str) -> tuple[Path, str]:
    file, _, function = factory.rpartition(":")
    return Path(file), function


def source_files(factory: str) -> dict[str, Path]:
    """The factory's file and the modules and packages beside it that it imports, by relative name."""
    main = split_factory(factory)[0]
    found, queue = set(), [main]
    while queue:
        path = queue.pop()
        if path in found:
            continue
        found.add(path)
        for name in _imports(path):
            queue += [*main.parent.glob(f"{name}.py"), *main.parent.glob(f"{name}/**/*.py")]
    return {path.relative_to(main.parent).as_posix(): path for path in sorted(found)}


def source_digest(factory: str) -> str:
    return digest(sorted(file_digest(path) for path in source_files(factory).values()))


def _imports(path: Path) -> set[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}
