"""Build the source archive and its wheel, install the wheel outside the checkout, and use it as the README says.

The argument is the interpreter to install it for.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

repository_root = Path(__file__).resolve().parent.parent
readme_code = "\n".join(re.findall(r"```python\n(.*?)```", (repository_root / "README.md").read_text("utf-8"), re.S))
export_code = "import jaxfront; jaxfront.load_example().to_frame().to_csv('rows.csv', index=False)"

with tempfile.TemporaryDirectory() as temporary_directory:

    def run_command(*command: object) -> None:
        """Run `command` in the temporary directory, where the checkout cannot be imported."""
        subprocess.run(list(map(str, command)), cwd=temporary_directory, check=True)

    run_command(sys.executable, "-m", "build", "--outdir", "dist", repository_root)
    run_command(sys.argv[1], "-m", "venv", "clean")
    bin_directory = Path(temporary_directory, "clean", "bin")
    run_command(bin_directory / "pip", "install", "-q", *Path(temporary_directory).glob("dist/*.whl"))
    run_command(bin_directory / "python", "--version")
    run_command(bin_directory / "jaxfront", "demo")
    run_command(bin_directory / "python", "-c", readme_code)
    run_command(bin_directory / "python", "-c", export_code)
    frontier_flags = ["--target", "log_spending", "--group", "black", "--report", "report.html"]
    run_command(bin_directory / "jaxfront", "frontier", "rows.csv", *frontier_flags)
    if not list(Path(temporary_directory).glob("clean/**/jaxfront/py.typed")):
        sys.exit("The package lacks py.typed.")
