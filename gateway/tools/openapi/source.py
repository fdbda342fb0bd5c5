"""Reads a description and the files that it refers to, from disk or over HTTP."""

import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin

import httpx

from gateway.config.yaml import YamlError, parse
from gateway.tools.openapi.errors import Unusable

MAX_SIZE = 64 << 20  # of all the files together
MAX_FILES = 10_000


class SpecSource:
    """A description's files. It may come from a stranger, so only those in its own folder or below are read."""

    def __init__(self, location: str, client: httpx.Client) -> None:
        self._client = client
        self._room = MAX_SIZE
        self._files: dict[str, Any] = {}  # the data of each, or why it is unusable
        self._folder = Path(location).parent
        self._name = Path(location).name
        self.url = ""  # where it was fetched from, if anywhere, without credentials
        if re.match("https?://", location):
            content, url = self._download(location, follow_redirects=True)
            self._location = str(url)
            self.url = str(url.copy_with(userinfo=b"", query=None))
            self._name = posixpath.basename(url.path)
        else:
            content = self._read(Path(location))
        self.root = self._parse(content, self._name)

    def file(self, name: str) -> Any:
        """The data of the file that a reference names."""
        if name not in self._files:
            try:
                self._files[name] = self._parse(self._beside(name), name)
            except Unusable as reason:
                self._files[name] = Unusable(f"it refers to another file, {name}: {reason}")
        if isinstance(data := self._files[name], Unusable):
            raise Unusable(*data.args)
        return data

    def _beside(self, name: str) -> bytes:
        outside = Unusable("only files in the description's folder are read")
        if re.search(r"^\.\.(/|$)|^/|[:\\]", name):
            raise outside
        if len(self._files) >= MAX_FILES:
            raise Unusable(f"the description has more than {MAX_FILES:,} files")
        if self.url:
            return self._download(urljoin(self._location, quote(name)), follow_redirects=False)[0]
        path = (self._folder / name).resolve()
        if not path.is_relative_to(self._folder.resolve()):  # by a symbolic link
            raise outside
        if not path.is_file():
            raise Unusable("there is no such file")
        return self._read(path)

    def _read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(self._room + 1)
        except OSError as error:
            raise Unusable(error.strerror) from None

    def _download(self, url: str, follow_redirects: bool) -> tuple[bytes, httpx.URL]:
        try:
            with self._client.stream("GET", url, follow_redirects=follow_redirects) as reply:
                if not reply.is_success:
                    raise Unusable(f"the server answered {reply.status_code}")
                return next(reply.iter_bytes(self._room + 1), b""), reply.url
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unusable(str(error) or "the server did not answer in time") from None

    def _parse(self, content: bytes, name: str) -> Any:
        if len(content) > self._room:
            raise Unusable(f"the description is larger than {MAX_SIZE >> 20} MB")
        self._room -= len(content)
        if content.lstrip().startswith(b"<"):
            raise Unusable("it is a web page; give the JSON or YAML file behind it, often /openapi.json")
        try:
            data = parse(content)
        except YamlError as error:
            raise Unusable(str(error)) from None
        self._rebase_all(data, name)
        return data

    def _rebase_all(self, data: Any, name: str) -> None:
        """Rewrites a file's references, so that each target has one spelling whichever file refers to it."""
        pending, seen = [data], set()
        while pending:
            node = pending.pop()
            if not isinstance(node, dict | list) or id(node) in seen:  # YAML aliases share one object
                continue
            seen.add(id(node))
            pending += node.values() if isinstance(node, dict) else node
            if isinstance(node, list):
                continue
            if isinstance(node.get("$ref"), str):
                node["$ref"] = self._rebase(node["$ref"], name)
            if "propertyName" in node and isinstance(mapping := node.get("mapping"), dict):
                for tag, target in mapping.items():
                    if re.search(r"[#/]|\.(json|ya?ml)$", str(target)):  # else it is a schema's name
                        mapping[tag] = self._rebase(target, name)

    def _rebase(self, reference: str, name: str) -> str:
        file, _, pointer = reference.partition("#")
        if not file:
            file = name
        elif ":" not in file:
            file = posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(file)))
        return f"{'' if file == self._name else file}#{pointer}"
