"""`mltk plugins`."""

from collections.abc import Callable
from typing import Any

import click

from mltk.cli import flags
from mltk.cli.printing import print_json, print_table
from mltk.core import registry
from mltk.core.contract.family import Family, load_listener
from mltk.core.contract.kind import Kind, load_kind
from mltk.core.contract.tasks import load_head
from mltk.core.errors import MltkError


@click.command("plugins")
@flags.as_json
def command(as_json: bool) -> None:
    """List the installed families, heads and other plugins."""
    plugins = catalogue()
    if as_json:
        print_json(plugins)
        return
    working = [plugin for plugin in plugins if plugin["error"] is None]
    rows = [
        (p["name"], ", ".join(p["kinds"]), ", ".join(p["heads"]), p["package"], p["summary"])
        for p in working
        if p["type"] == "family"
    ]
    print_table(("family", "kinds", "tasks", "package", "summary"), rows)
    click.echo()
    for type_ in ("kind", "encoder", "head", "attention", "reader", "listener"):
        by_package: dict[str, list[str]] = {}
        for plugin in working:
            if plugin["type"] == type_:
                by_package.setdefault(plugin["package"], []).append(plugin["name"])
        groups = (f"{', '.join(names)} ({package})" for package, names in by_package.items())
        click.echo(f"{type_.capitalize()}s: {'; '.join(groups)}")
    for plugin in plugins:
        if plugin["error"]:
            click.echo(f"Broken {plugin['type']}: {plugin['error']}")


def _load_attention(entry: registry.Entry) -> None:
    if not entry.built_in:  # Loading one imports torch, and ours are tested.
        from mltk.core.contract.attention import load_variant

        load_variant(entry)


def _load_kind(entry: registry.Entry) -> Kind:
    kind = load_kind(entry.name)
    parts = [part for level in kind.levels.values() for part in vars(level).values()]
    for part in () if entry.built_in else filter(None, [*parts, kind.featurizer]):  # Likewise.
        kind.resolve(part)
    return kind


def _load_encoder(entry: registry.Entry) -> None:
    if not entry.built_in:  # Likewise.
        from mltk.core.contract.encoder import load_encoder

        load_encoder(entry.name)


def catalogue() -> list[dict[str, Any]]:
    """Return every installed plugin, with what it offers or why it does not load."""
    groups: list[tuple[str, str, Callable[[registry.Entry], object]]] = [
        ("kind", registry.KINDS, _load_kind),
        ("encoder", registry.ENCODERS, _load_encoder),
        ("family", registry.FAMILIES, Family),
        ("head", registry.HEADS, lambda entry: load_head(entry.name)),
        ("attention", registry.ATTENTION, _load_attention),
        ("reader", registry.READERS, registry.Entry.load),
        ("listener", registry.LISTENERS, load_listener),
    ]
    rows = []
    for type_, group, load in groups:
        for name, entry in registry.entries(group).items():
            row: dict[str, Any] = {"name": name, "type": type_, "package": entry.package}
            try:
                loaded, row["error"] = load(entry), None
                heads = list(loaded.heads) if isinstance(loaded, Family) else []
            except MltkError as error:
                loaded, row["error"] = None, str(error)
            if isinstance(loaded, Kind):
                row["summary"] = loaded.summary
            if isinstance(loaded, Family):
                about = loaded.description
                row |= {"summary": about.summary, "kinds": about.kinds, "tasks": about.tasks}
                row |= {"hooks": loaded.own_hooks, "heads": heads}
            rows.append(row)
    return rows
