"""The entry point of the command line: its commands and its exit codes."""

import os
import sys

import typer

from jaxfront.cli.allocate import run_allocate
from jaxfront.cli.audit import run_audit
from jaxfront.cli.demo import run_demo
from jaxfront.cli.drift import run_drift
from jaxfront.cli.errors import format_error, print_error
from jaxfront.cli.frontier import run_frontier
from jaxfront.cli.parity import run_parity
from jaxfront.cli.predict import run_predict
from jaxfront.cli.process import enable_compilation_cache, received_signals, run_until_signal
from jaxfront.cli.sweep import run_sweep

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("demo")(run_demo)
app.command("audit")(run_audit)
app.command("frontier")(run_frontier)
app.command("parity")(run_parity)
app.command("predict")(run_predict)
app.command("drift")(run_drift)
app.command("sweep")(run_sweep)
app.command("allocate")(run_allocate)


@app.callback()
def describe_program() -> None:
    """Fair regression: trade the groups' errors, or repair scores to demographic parity."""


def list_flags(arguments: list[str]) -> set[str]:
    """Return the flags that the command named in `arguments` accepts."""
    commands = typer.main.get_group(app).commands
    name = next((argument for argument in arguments if argument in commands), None)
    return {flag for parameter in commands[name].params for flag in parameter.opts} if name else set()


def run(arguments: list[str]) -> int:
    """Run a command and return its exit code: 0, 1 for an error, 2 for a usage error, or 130 if it is aborted."""
    try:
        return app(arguments or ["--help"], prog_name="jaxfront", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except typer.TyperException as error:
        print_error(f"{error.format_message()} See --help.")
        return 2
    except (ValueError, LookupError, OSError, RuntimeError, MemoryError) as error:
        if received_signals:  # a library may report a signal as an error
            raise
        print_error(format_error(error, list_flags(arguments)))
        return 1


def main() -> None:
    """Set up the process, run the command in `sys.argv`, and exit with its code."""
    import platformdirs

    enable_compilation_cache(platformdirs.user_cache_path("jaxfront") / "compiled")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(run_until_signal(lambda: run(sys.argv[1:])))
