"""A user's config files, as a source for Hydra."""

from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import OmegaConf

from wrn_train.config import presets, user_code
from wrn_train.config.base import flatten, nest
from wrn_train.config.settings import ONE_COMMAND_ONLY
from wrn_train.runs.folder import RunFolder

SCHEME = "wrn-train"
BUILT_IN_PRIMARY, USERS_PRIMARY = "train", "users_config"


class UserConfigs(ConfigSource):
    """A folder of YAML files, read as people write and save them. Hydra's own reader would miss a `# @package`
    line behind a byte-order mark or a comment, and would keep a dotted key beside the setting that it means."""

    @staticmethod
    def scheme() -> str:
        return SCHEME

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        if not path.is_file():
            raise ConfigLoadError(f"Config not found: {path}")
        content = presets.read_config(path, config_path)
        package = presets.package_of(path, config_path)
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(content), {"package": package})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = set()
        for path in Path(self.path, config_path).iterdir():
            if path.is_dir() and results_filter != ObjectType.CONFIG:
                names.add(path.name)
            elif path.suffix == ".yaml" and results_filter != ObjectType.GROUP:
                names.add(path.stem)
        return sorted(names)

    def _file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml")


def primary_config(path: Path | None) -> str:
    """The name under which Hydra finds the file of --config-name, which builds on train.yaml."""
    if path is None:
        return BUILT_IN_PRIMARY
    content = presets.read_config(path, path.stem)
    defaults = content.pop("defaults", [])
    if RunFolder(path.parent).started:
        content, defaults = _repeating(RunFolder(path.parent), content, defaults)
    is_copy_of_train = any(isinstance(entry, dict) and "recipe_for" in entry for entry in defaults)
    if not is_copy_of_train:
        defaults = _over_train(defaults)
    ConfigStore.instance().store(USERS_PRIMARY, {"defaults": defaults, **content})
    return USERS_PRIMARY


def _over_train(defaults: list[Any]) -> list[Any]:
    """train.yaml has chosen from each group already, so the file's own choices become overrides."""
    included, overrides = [BUILT_IN_PRIMARY], []
    for entry in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        key, option = next(iter(entry.items())) if isinstance(entry, dict) else ("", None)
        if key.startswith("override "):
            overrides.append(entry)
        elif key.lstrip("/") in presets.GROUPS:
            overrides.append({f"override {key}": option})
        elif entry not in (BUILT_IN_PRIMARY, f"/{BUILT_IN_PRIMARY}"):
            included.append(entry)
    return included + overrides


def _repeating(run: RunFolder, content: dict[str, Any], defaults: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    """A run's config.yaml starts a new run, under its recipe and with its own copy of any code."""
    # The file lacks the network's settings that came after it, whose defaults may since have changed.
    written = flatten({"model": run.record().settings.model.model_dump()}) | flatten(content)
    values = {key: value for key, value in written.items() if key not in ONE_COMMAND_ONLY}
    recipe = run.record().recipe_name
    if not defaults and recipe in presets.available("recipe"):
        defaults = [{"override /recipe": recipe}]
    return nest(values | user_code.copies(run.path, values)), defaults
