"""The `gdlab` command. Each subcommand imports what it needs, so that `--help` is instant."""

import gc
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from gdlab.errors import GradientMismatch, InputError
from gdlab.system.exits import BAD_INPUT, FAILED, INTERRUPTION, last_line, say_last
from gdlab.system.streams import checked_output
from gdlab.words import plain

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # an error in the user's code keeps Python's own traceback
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(100_000)  # importing and tracing make many objects and little garbage
    try:
        with checked_output():
            app(arguments, prog_name="gdlab")
    except InputError as error:
        _fail(error, BAD_INPUT)
    except GradientMismatch as error:
        _fail(error, FAILED)


def _fail(message: object, status: int) -> NoReturn:
    say_last(last_line(message))
    sys.exit(status)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("gdlab", version("gdlab"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Logistic regression and gradient descent experiments, from a config to a figure.

    To begin: gdlab init > study.yaml && gdlab run study.yaml
    """


@app.command()
def run(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A YAML file.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="As in model.l2=0.01.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where results go. Default: results/<config name>.")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write the tables only.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs, compiled groups and memory needed.")
    ] = False,
    distributed: Annotated[
        bool, Option("--distributed", help="Be one of several processes, as under srun.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Without SLURM: where process 0 listens.")
    ] = None,
    processes: Annotated[
        int | None, Option(min=1, metavar="N", help="Without SLURM: how many there are.")
    ] = None,
    process_id: Annotated[
        int | None, Option(min=0, metavar="K", help="Without SLURM: which this is, from 0.")
    ] = None,
) -> None:
    """Run an experiment, print a summary and write results."""
    from gdlab.system.interruption import prompt_exit

    cluster = {"coordinator": coordinator, "processes": processes, "process_id": process_id}
    cluster = {name: value for name, value in cluster.items() if value is not None}
    if cluster and not distributed:
        raise InputError("--coordinator, --processes and --process-id need --distributed.")
    with prompt_exit(last_line(INTERRUPTION)):
        from gdlab.config.study import load_study

        study = load_study(config, overrides or ())  # so that a bad config does not wait for JAX

        if dry_run:
            from gdlab.study import preview

            print(preview.dry_run(study))
            return
        from gdlab import api

        # Compiling and training leave Python idle, which is time enough to import Matplotlib.
        # The user's files may import it too, and two threads must not do so at once.
        if not no_report and not study.importers:
            threading.Thread(target=import_module, args=["gdlab.report.page"]).start()
        out = out or Path("results", study.name)
        results = api.run(
            study, out=out, report=not no_report, distributed=cluster if distributed else None
        )
        if distributed:
            import jax

            if jax.process_index() > 0:
                return
        from gdlab.report.summary import earlier_runs

        print(results.summary() + earlier_runs(results.stored, out))
        print(f"\nResults: {out}" + ("" if no_report else f"\nReport:  {out / 'report.html'}"))


@app.command()
def check(
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="[CONFIG] [KEY=VALUE]...", help="Default: a bundled data set."),
    ] = None,
    gradient: Annotated[
        list[str] | None,
        Option(metavar="FILE.py:FUNC ...", help="Check these f(w, X, y). This runs the files."),
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Require labels 0/1 and the config's reduction.")
    ] = False,
    timeout: Annotated[
        float, Option(min=0.001, metavar="SECONDS", help="The time limit for each file.")
    ] = 30,
    csv: Annotated[bool, Option("--csv", help="Print the table as CSV.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save a JSON record and the Taylor plot.")
    ] = None,
) -> None:
    """Verify gdlab's gradients on a config's problem, or your own."""
    from gdlab.check.command import run_check

    if not run_check(arguments or [], gradient or [], strict, timeout, csv, out):
        raise typer.Exit(FAILED)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR", help="Results folders to pool.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the report goes. Default: the first DIR.")
    ] = None,
    animate: Annotated[bool, Option("--animate", help="Animate the path of the weights.")] = False,
) -> None:
    """Draw the report and figures again from stored results."""
    from gdlab.config.fields import flag
    from gdlab.report.page import write_report
    from gdlab.results import store

    stored = store.pool(folders)
    if stored.table("runs").empty:
        raise InputError(f"there are no runs in {', '.join(map(str, folders))}.")
    if out:
        store.check_free_for_report(out)
    configs = (store.read_manifest(each.expanduser()).get("config", {}) for each in folders)
    animate = animate or any(flag(config.get("animate", False), "animate") for config in configs)
    print(f"Report: {write_report(stored, out or folders[0], animate)}")


@app.command()
def predict(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    file: Annotated[Path, Argument(metavar="FILE", help="The rows to predict.")],
    run_id: Annotated[
        str | None, Option("--run", metavar="ID", help="The run to use. Default: the selected one.")
    ] = None,
    threshold: Annotated[
        float, Option(min=0, max=1, metavar="P", help="Positive where the probability is above.")
    ] = 0.5,
) -> None:
    """Print a prediction for each row of a file, as CSV."""
    from gdlab.results import store
    from gdlab.results.prediction import Model, write_csv

    model = Model.of(store.read(folder), run_id)
    predictions, notes = model.predict(file, threshold)
    print(*map(plain, [f"Predicting with {model.title()}.", *notes]), sep="\n", file=sys.stderr)
    write_csv(predictions, sys.stdout.buffer)


@app.command()
def init(
    file: Annotated[
        Path | None, Argument(metavar="DATAFILE", help="Default: a bundled data set.")
    ] = None,
) -> None:
    """Print a commented config that runs as it is."""
    from gdlab.config.starter import starter

    sys.stdout.buffer.write(starter(file).encode())  # configs are UTF-8, whatever the locale
