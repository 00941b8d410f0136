"""`mltk plugins`."""

import click

from mltk.cli import flags
from mltk.cli.printing import print_json, print_table


@click.command("plugins")
@flags.as_json
def command(as_json: bool) -> None:
    """List the installed families, heads and other plugins."""
    from mltk.core.contract.catalogue import catalogue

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
    for type_ in ("kind", "head", "attention", "reader", "listener"):
        by_package: dict[str, list[str]] = {}
        for plugin in working:
            if plugin["type"] == type_:
                by_package.setdefault(plugin["package"], []).append(plugin["name"])
        groups = (f"{', '.join(names)} ({package})" for package, names in by_package.items())
        click.echo(f"{type_.capitalize()}s: {'; '.join(groups)}")
    for plugin in plugins:
        if plugin["error"]:
            click.echo(f"Broken {plugin['type']}: {plugin['error']}")
