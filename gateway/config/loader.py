"""Reads gateway.yaml and each tool file on its own."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from gateway.config.checks import Findings, check_gateway
from gateway.config.connection import ConnectionConfig
from gateway.config.files import Files, absolute, list_tool_files
from gateway.config.gateway import GatewayConfig
from gateway.config.problem import Problem
from gateway.config.service import ServiceConfig
from gateway.config.service_checks import check_service
from gateway.config.source import Source
from gateway.config.variables import Dotenv, Variables, read_dotenv
from gateway.config.yaml import Place

_M = TypeVar("_M")


@dataclass(frozen=True, eq=False)
class Version(Generic[_M]):
    """A file as it was when read. `model` has what was valid in it, and `source.problems` what was not."""

    source: Source
    model: _M
    secrets: set[str]
    files: Files  # itself, and the secrets and certificates that it refers to
    dotenv: Dotenv


MainFile = Version[GatewayConfig]
ToolFile = Version[ServiceConfig | None]


class Loader:
    """Returns the same version of a file until it, or something that it refers to, has changed.

    `offline` needs no variable, secret file or certificate, and is not fit for serving.
    """

    def __init__(self, path: Path, *, offline: bool = False) -> None:
        self._path = absolute(Path(), path)
        self._dotenv_path = Path(".env").absolute()
        self._offline = offline
        self._main: MainFile | None = None
        self._tool_files: dict[Path, ToolFile] = {}

    def main_file(self) -> MainFile:
        if self._main is None or self._main.files.changed():
            self._main = self._read_main()
        return self._main

    def tool_files(self, main: MainFile) -> tuple[dict[Path, ToolFile], list[Problem]]:
        """The files that `tools` lists, and a problem for each entry of it that cannot be read."""
        paths, listed, problems = [], set(), []
        for index, entry in enumerate(main.model.tools):
            try:
                paths += [path for path in list_tool_files(entry) if path != self._path]
                listed.add(entry)
            except OSError as error:
                if main.source.is_known(("tools", index)):
                    message = f"{entry} cannot be read: {error.strerror}. Paths are relative to this file"
                    problems.append(main.source.problem(("tools", index), message))
        if problems:  # keep the files of a folder that cannot be read, which may not be empty
            paths += [path for path in self._tool_files if path.parent not in listed]
        self._tool_files = {path: self._tool_file(path, main.dotenv) for path in dict.fromkeys(paths)}
        return self._tool_files, problems

    def _read_main(self) -> MainFile:
        source, files = Source(self._path), Files(self._main.files if self._main else None)
        try:
            dotenv = read_dotenv(files, self._dotenv_path)
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            source.problems.append(Problem(Path(".env"), 1, "", f"cannot be read: {cause}"))
            dotenv = self._main.dotenv if self._main else {}
        variables, config = Variables(files, dotenv, self._offline), GatewayConfig(upstreams={})
        if (data := source.read(variables, "upstreams")) is not None:
            data["upstreams"] = data.get("upstreams") or {}
            # Invalid upstreams would fail the whole validation, and the keys must still be read.
            valid = source.validate(GatewayConfig, data) or source.validate(GatewayConfig, data | {"upstreams": {}})
            config = valid or config
            _report(source, check_gateway(config, source))
        gone = "its variable is no longer set, so this secret is revoked. Remove it here too"
        source.problems += [source.problem(place, gone) for place in variables.revoked]
        for name, upstream in config.upstreams.items():
            _report(source, self._check_connection(upstream, ("upstreams", name), variables))
        for name, issuer in config.issuers.items():
            _report(source, self._check_connection(ConnectionConfig(tls=issuer.tls), ("issuers", name), variables))
        return Version(source, config, variables.secrets, files, dotenv)

    def _tool_file(self, path: Path, dotenv: Dotenv) -> ToolFile:
        last = self._tool_files.get(path)
        if last and last.dotenv == dotenv and not last.files.changed():
            return last
        source, variables = Source(path), Variables(Files(), dotenv, self._offline)
        data = source.read(variables, "service")
        if data and "tools" in data and data["tools"] is None:  # or commenting out the last tool would leave it served
            data["tools"] = {}
        service = None if data is None else source.validate(ServiceConfig, data)
        if service:
            _report(source, check_service(service, source))
            _report(source, self._check_connection(service, (), variables))
        return Version(source, service, variables.secrets, variables.files, dotenv)

    def _check_connection(self, connection: ConnectionConfig, path: Place, variables: Variables) -> Findings:
        """Loads its certificates, and notes its basic credentials as a secret in the form in which they are sent."""
        if connection.auth and connection.auth.basic:
            variables.secrets.add(":".join(connection.auth.basic))
        if connection.tls is None or self._offline:
            return
        for field, file in connection.tls:
            try:
                if file:
                    variables.files.read(file)
            except OSError as error:
                yield (*path, "tls", field), f"{file} cannot be read: {error.strerror}"
                return
        try:
            connection.tls.apply(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        except OSError as error:
            cause = getattr(error, "reason", None) or "unreadable PEM"
            yield (*path, "tls"), f"the files must be PEM, and the key unencrypted and the certificate's own ({cause})"


def _report(source: Source, findings: Findings) -> None:
    for path, message in list(findings):
        if source.is_known(path):
            source.report(path, message)
