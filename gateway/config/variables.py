"""`${VAR}`, `${VAR:-default}` and `${file:PATH}` inside values. `$${` is a literal `${`."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from secrets import token_hex

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from gateway.config import credentials
from gateway.config.files import Files, absolute
from gateway.config.yaml import Place

Dotenv = Mapping[str, str | int]  # each variable's value, or the number of the line on which it cannot be parsed

_REFERENCE = re.compile(
    r"(?P<escape>\$\$\{)|\$\{(?:file:(?P<file>[^{}\0]+)\}|(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?"
)


def escape(text: str) -> str:
    """`text` as it must be written for nothing to be filled in."""
    return text.replace("${", "$${")


def read_dotenv(files: Files, path: Path) -> Dotenv:
    """Raises OSError and UnicodeError."""
    try:
        text = files.read(path).decode("utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):  # some people call their virtual environment .env
        return {}
    broken = {
        name: entry.original.line + offset
        for entry in parse_stream(io.StringIO(text, None))
        for offset, line in enumerate(entry.original.string.splitlines() if entry.error else ())
        for name in re.findall(r"(\w+)\s*[=:]", line)
    }
    values = dotenv_values(stream=io.StringIO(text, None))
    return broken | {name: value for name, value in values.items() if value is not None}


def written_out(text: str) -> str:
    """`text` with each variable replaced by a space."""
    return _REFERENCE.sub(" ", text)


class Unfilled(Exception):
    """A value has a variable that is missing or misused. `stand_in` lets the rest of the file be checked."""

    def __init__(self, stand_in: str, messages: list[str]) -> None:
        self.stand_in = stand_in
        self.messages = messages


class Variables:
    """Fills in one file's variables, and collects the secrets among them."""

    def __init__(self, files: Files, dotenv: Dotenv, offline: bool) -> None:
        self.files = files
        self.secrets: set[str] = set()
        self.revoked: list[Place] = []  # keys' secrets whose variables have been removed from .env
        self._dotenv = dotenv
        self._offline = offline

    def fill(self, text: str, folder: Path, path: Place, *, template: bool, shown: bool) -> str:
        """Raises Unfilled. `template`: braces in the text are special. `shown`: the model gets to see it.

        Offline, only prompts' files and the variables in `tools` paths must exist.
        """
        missing, malformed = [], []

        def replace(reference: re.Match[str]) -> str:
            if reference["escape"]:
                return "${"
            if not reference["name"] and not reference["file"]:
                malformed.append("write ${VAR}, ${VAR:-default} or ${file:PATH}, or $${ for a literal ${")
                return ""
            try:
                value = self._look_up(reference, folder, path)
            except LookupError as error:
                missing.append(str(error))
                return "unset"
            is_prompt = shown and reference["file"] and len(value.split()) > 1
            secrets = [] if is_prompt else credentials.in_variable(value, reference["name"] or "", path)
            self.secrets.update(secrets)
            if any(secrets) and shown:
                malformed.append("this would show the model a secret; if it is none, write it out or rename it")
            if template and value.endswith("\\") and text.startswith("{", reference.end()):
                malformed.append("the variable ends in a backslash, which would escape the { after it")
            return value.replace("{", "\\{") if template else value

        filled = _REFERENCE.sub(replace, text)
        if missing or malformed:
            finds_tools = path[0] == "tools" and all(isinstance(step, int) for step in path[1:])
            is_needed = finds_tools or (path[-1] == "instructions" and "${file:" in text)
            raise Unfilled(filled, malformed + ([] if self._offline and not is_needed else missing))
        return filled

    def _look_up(self, reference: re.Match[str], folder: Path, path: Place) -> str:
        """Raises LookupError. A key's secret that was deleted becomes a random one: an error would keep the old one."""
        is_key = path[0] == "keys" and path[2:3] in (("secret",), ("sha256",))
        if reference["file"]:
            file = absolute(folder, reference["file"])
            try:
                return self.files.read(file).decode("utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                if is_key and isinstance(error, FileNotFoundError) and file in self.files.ever_read:
                    return token_hex(32)
                cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
                raise LookupError(f"{reference['file']} cannot be read: {cause}") from None
        name: str = reference["name"]
        value = os.environ.get(name, self._dotenv.get(name))  # copying all of it would race with other threads
        if isinstance(value, int):
            raise LookupError(f"line {value} of .env cannot be read; write {name}=VALUE, and close each quote")
        if value:
            self.files.ever_read.add(name)
        elif is_key and name in self.files.ever_read and self._dotenv and not reference["default"]:
            self.revoked.append(path)  # but not for an empty .env, which an editor may be in the middle of saving
            return token_hex(32)
        if reference["default"] is not None:
            return value or reference["default"]
        if value is None:
            raise LookupError(f"{name} is not set; export it, or put {name}=... in .env")
        return value
