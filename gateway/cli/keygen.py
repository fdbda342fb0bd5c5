"""`toolway keygen`."""

import hashlib
import secrets

import typer


def keygen() -> None:
    """Make a key: a secret for the client, and its hash for the config."""
    secret = f"tw-{secrets.token_urlsafe(32)}"
    typer.echo(f"secret: {secret}\nsha256: {hashlib.sha256(secret.encode()).hexdigest()}")
    typer.echo("Give the secret to the client, and put the sha256 line under keys.NAME in the config.", err=True)
