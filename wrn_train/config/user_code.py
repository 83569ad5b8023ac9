"""A user's own code, named by a `factory` setting: found, hashed, copied into a run, guarded and called."""

import ast
import inspect
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from wrn_train import files
from wrn_train.config.base import Flat
from wrn_train.config.settings import Settings
from wrn_train.errors import UserError

SECTIONS = ("model",)  # those that take `factory` and `args`
COPY_FOLDER = "code"  # in a run folder
_imported_modules: set[str] = set()


@dataclass(frozen=True)
class UserCode:
    """The function that one section's `factory` names, with that section's `args`."""

    section: str
    path: Path
    name: str
    args: dict[str, Any]

    @classmethod
    def of(cls, section: str, settings: Any) -> "UserCode":
        """From the settings of that section."""
        file, _, name = settings.factory.rpartition(":")
        return cls(section, Path(file), name, settings.args)

    def source_files(self) -> dict[str, Path]:
        """The file and the modules and packages beside it that it imports, found without running them."""
        folder, found, queue = self.path.parent, set(), [self.path]
        while queue:
            path = queue.pop()
            if path not in found:
                found.add(path)
                for name in _imports(path):
                    queue += [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]
        return {path.relative_to(folder).as_posix(): path for path in sorted(found)}

    def digest(self) -> str:
        return files.digest(sorted(files.file_digest(path) for path in self.source_files().values()))

    def argument_files(self) -> list[Path]:
        """The files that the arguments name, in the working folder or else beside the code."""
        paths = []
        for text in _texts(self.args):
            places = (folder / files.user_path(text) for folder in (Path(), self.path.parent))
            if path := next(filter(os.path.isfile, places), None):
                paths.append(path)
        return paths

    def call(self, **given: Any) -> Any:
        factory = getattr(_import(self.path, self.digest(), tuple(self.source_files())), self.name, None)
        if not callable(factory):
            raise UserError(f"{self.section}.factory: {self.path} has no function or class named {self.name}.")
        arguments = {**self.args, **given}
        try:
            inspect.signature(factory).bind(**arguments)
        except TypeError as error:
            wanted = " and ".join([*given, f"{self.section}.args"])
            raise UserError(f"{self.name} in {self.path} must take {wanted}: {error}.") from None
        return factory(**arguments)


def used_by(settings: Settings) -> list[UserCode]:
    sections = {section: getattr(settings, section) for section in SECTIONS}
    return [UserCode.of(section, values) for section, values in sections.items() if values.factory]


def locate(values: Flat, config_dirs: Sequence[Path]) -> Flat:
    """Each factory among `values`, with the absolute path of its file."""
    located = {}
    for section in SECTIONS:
        key = f"{section}.factory"
        if key not in values:
            continue
        if not (match := re.fullmatch(r"(.+\.py):(\w+)", str(values[key]))):
            raise UserError(f"{key}={values[key]} should read FILE.py:FUNCTION.")
        file, name = match.groups()
        folders = [*(folder / section for folder in config_dirs), *config_dirs, Path.cwd()]
        paths = [folder / Path(file).expanduser() for folder in folders]
        if not (path := next(filter(Path.is_file, paths), None)):
            raise UserError(f"{key} names {file}, which is not in {' or '.join(map(str, folders))}.")
        located[key] = f"{path.absolute()}:{name}"
    return located


def names(settings: Settings) -> Flat:
    """For a run's identity, where a file counts by its content and not by its place."""
    return {f"{code.section}.factory": code.name for code in used_by(settings)}


def digests(settings: Settings) -> Flat:
    found = {}
    for code in used_by(settings):
        found[f"{code.section}.source"] = code.digest()
        if paths := code.argument_files():
            found[f"{code.section}.files"] = files.digest([files.file_digest(path) for path in paths])
    return found


def check_unchanged(settings: Settings, identity: Flat) -> None:
    now = digests(settings)
    for code in used_by(settings):
        for key, what in (("source", f"The code of {code.path}"), ("files", f"A file in {code.section}.args")):
            key = f"{code.section}.{key}"
            if key in identity and now.get(key) != identity[key]:
                raise UserError(f"{what} has changed or is gone since this run was planned or started.")


def copy_into(run: Path, settings: Settings) -> None:
    for code in used_by(settings):
        for name, path in code.source_files().items():
            files.write(run / COPY_FOLDER / name, path.read_bytes())


def copies(run: Path, values: Flat) -> Flat:
    """Each factory among `values`, pointed at the run's copy of its file."""
    keys = [f"{section}.factory" for section in SECTIONS]
    return {key: str((run / COPY_FOLDER).absolute() / Path(values[key]).name) for key in keys if key in values}


def check_allowed(settings: Settings, switch: str = "allow_code=true") -> bool:
    """A run folder may be anyone's, so its code runs only with `allow_code`. Returns whether there is such code."""
    paths = [code.path for code in used_by(settings)]
    in_runs = [path for path in paths if path.parent.name == COPY_FOLDER and (path.parents[1] / "run.json").exists()]
    if in_runs and not settings.allow_code:
        raise UserError(f"This would run the Python code in {in_runs[0]}. If you trust it, add {switch}.")
    return bool(in_runs)


def from_copy(run: Path, settings: Settings, allowed: bool, switch: str) -> Settings:
    settings = settings.changed(copies(run, settings.flat()) | {"allow_code": allowed})
    check_allowed(settings, switch)
    return settings


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([value[key] for key in sorted(value)])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


def _imports(path: Path) -> set[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules}


@cache
def _import(path: Path, digest: str, source_files: tuple[str, ...]) -> ModuleType:
    # Another run's files of the same names may have been imported before.
    for relative in source_files:
        name = ".".join(Path(relative).with_suffix("").parts).removesuffix(".__init__")
        if name in _imported_modules:
            sys.modules.pop(name, None)
    module = ModuleType(f"wrn_train_user_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    # No bytecode: it is matched to its source by whole seconds, so it could hide a quick edit.
    write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    finally:
        sys.dont_write_bytecode = write_bytecode
        _imported_modules.update(sys.modules.keys() - before)
    return module
