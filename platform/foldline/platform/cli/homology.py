"""The commands that cluster, split and search proteins."""

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, print_fields, print_table
from foldline.platform.workspace import Workspace
from foldline.schemas.options.homology import ClusterOptions, SearchOptions, SplitOptions

commands = typer.Typer()


@commands.command("search")
@declare_command(SearchOptions)
def search_homologs(workspace: Workspace, options: SearchOptions, as_json: JsonFlag = False) -> None:
    """Find remote homologs in a dataset, or among the domains of SCOPe or CATH."""
    hits = workspace.search(options)
    if as_json or options.output is None:
        print_table(hits, json_key="hits" if as_json else None)


@commands.command("cluster")
@declare_command(ClusterOptions)
def cluster_dataset(workspace: Workspace, options: ClusterOptions, as_json: JsonFlag = False) -> None:
    """Write a dataset's homology clusters and their representatives."""
    clusters = workspace.cluster(options)
    if as_json or not options.list_paths("output"):
        print_table(clusters, json_key="clusters" if as_json else None)


@commands.command("split")
@declare_command(SplitOptions)
def split_dataset(workspace: Workspace, options: SplitOptions, as_json: JsonFlag = False) -> None:
    """Store a stratified train, validation and test split with no homologs across its parts."""
    print_fields(workspace.split(options), as_json)
