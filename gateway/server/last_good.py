"""Chooses which version of each file is served: the latest, or while that is broken, the last good one."""

from dataclasses import replace
from pathlib import Path

from gateway.api.compiled_config import CompiledConfig, compile_files, compile_settings
from gateway.config.gateway import GatewayConfig
from gateway.config.load import assemble, clashes, masked, problems_of
from gateway.config.loader import Loader, MainFile, ToolFile
from gateway.config.salvage import with_keys_of
from gateway.config.secrets import Redactor
from gateway.config.settings import ConfigError, Problem
from gateway.transport.pool import Pool


class LastGood:
    """The files being served. `read_keys` and `compile` may run at once in two threads. It can be pickled."""

    def __init__(self, loader: Loader, main: MainFile, tool_files: dict[Path, ToolFile]) -> None:
        self.problems: list[Problem] = []  # why what is on disk is not all served
        self._loader = loader
        self._latest = self._main = main
        self._tool_files = tool_files
        self._keys = main.model  # only its keys, teams and issuers count
        self._examined: object = (main, tool_files, [])  # what `compile` last read, to skip it if nothing has changed
        self._compiled: object = (main, tool_files, main.model.keys)  # and what it last compiled

    @classmethod
    def load(cls, path: Path, pool: Pool, *, public: bool) -> tuple["LastGood", CompiledConfig]:
        """At the start there is nothing to fall back on, so any problem raises ConfigError."""
        loader = Loader(path)
        compiled, main, tool_files = compile_files(loader, pool, public=public)
        return cls(loader, main, tool_files), compiled

    def read_keys(self) -> bool:
        """Reads gateway.yaml alone, and returns whether its keys, teams or issuers have changed."""
        latest, before = self._loader.main_file(), self._keys
        if latest is not self._latest:
            self._keys = with_keys_of(latest, before)
            self._latest = latest
        return _access(before) != _access(self._keys) or list(before.teams) != list(self._keys.teams)  # team order

    def with_keys(self, compiled: CompiledConfig) -> CompiledConfig:
        """`compiled`, with the keys, teams and issuers that were read last."""
        settings = compiled.settings
        config = settings.config.model_copy(update=_access(self._keys))
        return replace(compiled, settings=replace(settings, config=config))

    def compile(self, pool: Pool, *, always: bool = False) -> CompiledConfig | None:
        """Reads the tool files, and compiles the best version of every file. None if that would change nothing."""
        latest, keys = self._latest, self._keys.keys
        refused = latest.source.problems + _store_change(latest, self._main.model)
        main = self._main if refused else latest
        on_disk, unlisted = self._loader.tool_files(main)
        if self._examined == (examined := (latest, on_disk, unlisted)) and not always:
            return None
        self._examined = examined
        self.problems = [latest.source.problem((), "could not be compiled; the log says why")]  # kept on an exception
        problems, chosen, compiled = refused + unlisted, dict(on_disk), None
        for file in on_disk.values():
            problems += self._fall_back(chosen, file, problems_of(file, keys, self._keys.issuers))
        while True:
            while clash := next(clashes(chosen.values(), self._tool_files.values()), None):
                problems += self._fall_back(chosen, clash[0], [clash[1]])
            if (main, chosen, keys) == self._compiled and not always:
                break
            secrets = latest.secrets.union(*(key.secret for key in keys.values()))
            try:
                compiled = compile_settings(assemble(main, chosen.values(), secrets), pool)
                break
            except ConfigError as error:
                tried = (main, dict(chosen))
                for file in tried[1].values():
                    problems += self._fall_back(chosen, file, file.source.among(error.problems))
                if in_main := main.source.among(error.problems):
                    main, problems = self._main, problems + in_main
                if (main, chosen) != tried:
                    continue
                # An edit has broken a file that is itself unchanged, so the edit is refused.
                if main is not self._main:
                    main = self._main
                elif chosen != self._tool_files:
                    chosen = dict(self._tool_files)
                else:
                    raise
        self._main, self._tool_files, self._compiled = main, chosen, (main, chosen, keys)
        secrets = latest.secrets.union(*(file.secrets for file in on_disk.values()))
        self.problems = masked(dict.fromkeys(problems), Redactor(secrets)) if problems else []
        return compiled

    def _fall_back(self, chosen: dict[Path, ToolFile], file: ToolFile, problems: list[Problem]) -> list[Problem]:
        """If the file has problems, chooses its last good version, or leaves it out. Returns the problems."""
        path = file.source.file
        if problems and path in self._tool_files:
            chosen[path] = self._tool_files[path]
        elif problems:
            del chosen[path]
        return problems


def _access(config: GatewayConfig) -> dict[str, object]:
    return {"keys": config.keys, "teams": config.teams, "issuers": config.issuers}


def _store_change(latest: MainFile, serving: GatewayConfig) -> list[Problem]:
    new, old = (config.store and (config.store.url, config.store.prefix) for config in (latest.model, serving))
    changed = new != old and not latest.source.problems
    return [latest.source.problem(("store",), "another store takes a restart")] if changed else []
