"""`mltk tune`."""

import functools

import click

from mltk.cli import families, flags, train
from mltk.core.contract.family import Family


def _for_family(family: Family) -> click.Command:
    timing = "For the search and the last training.  [default: 300]"
    search = [
        flags.valued("--max-time", "SECONDS", timing, type=float),
        flags.valued("--trials", "N", "The most trials to add.", type=int),
    ]
    sections = {
        title: [option for option in options if option.name not in ("max_time", "trials", "from_")]
        for title, options in train.sections(family).items()
    }
    return flags.Sectioned(
        family.name,
        params=[click.Argument(["data"], type=flags.PATH, required=False)],
        sections={"Search": search, **sections},
        callback=functools.partial(train.run_and_report, "tune", family),
        help=f"Search the options of {family.name}. One that is given stays as it is.",
    )


command = families.FamilyGroup(
    "tune",
    _for_family,
    subcommand_metavar="FAMILY [DATA] [OPTIONS]",
    options_metavar="",
    help="Search a family's options, and keep the best as a run.\n\n"
    "It takes the flags of `mltk train`; `mltk tune FAMILY --help` lists them.",
)
