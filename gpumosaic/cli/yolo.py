"""`gpumosaic yolo`."""

import click


# Every argument is Ultralytics', --help included.
@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def yolo(arguments: tuple[str, ...]) -> None:
    """Run Ultralytics' command line with this loader."""
    from gpumosaic.integrations.ultralytics import enable  # first, since it says what to install

    # isort: split
    from ultralytics import cfg

    enable()
    cfg.ARGV[:] = ["yolo", *arguments]  # given as one string, they would be split at the spaces in paths
    cfg.entrypoint()
