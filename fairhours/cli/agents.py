"""`fairhours agent ...`: the processes that make a backend obey the service."""

import typer

agent_app = typer.Typer(
    help="Connect a cluster's scheduler or machines to the service.", no_args_is_help=True
)
app = typer.Typer()
app.add_typer(agent_app, name="agent")
