"""The flags that several commands share. `bundles.py` turns the fields of the dataclasses into flags."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from jaxfront.cli.files.options import ReadOptions
from jaxfront.cli.parsing import parse_list, parse_loss, require_distinct_groups
from jaxfront.data.limits import MIN_SHARED_ROWS

if TYPE_CHECKING:
    from jaxfront.cli.files.regression import RegressionReader
    from jaxfront.formulas.losses import Loss
    from jaxfront.simulation.empirical import EmpiricalPopulation

GROUP_VALUES_METAVAR = "N|A=N,B=N"

File = Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, Excel, Parquet, Stata, SPSS or JSON lines file.")]
Groups = Annotated[list[str], Option(metavar="COL", help="The group. Repeat it for intersections.")]
Weight = Annotated[str | None, Option(metavar="COL", help="Sampling weights.")]
DropMissing = Annotated[bool, Option("--drop-missing", help="Drop rows with a missing value.")]
MinFrequency = Annotated[int, Option(min=1, metavar="N", help="Merge categories that have fewer rows.")]
Lambdas = Annotated[int, Option(help="Points on the frontier.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option(metavar="OUT.html", help="Write a report.")]
Save = Annotated[Path | None, Option(metavar="MODEL", help="Save the result.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
Cluster = Annotated[str | None, Option(metavar="COL", help="The person, household or school, if it has several rows.")]
LossName = Annotated[str, Option(metavar="NAME", help="squared_error, log_loss, poisson, gamma or tweedie:POWER.")]
Ridge = Annotated[str, Option(metavar="R", help="A ridge penalty on standardised features, or loo to choose one.")]


@dataclasses.dataclass(frozen=True)
class ReadFlags:
    """The flags that describe a file's format."""

    sep: Annotated[str | None, Option(metavar="CHAR", help="The separator, or tab.")] = None
    skip: Annotated[int | None, Option(min=0, metavar="N", help="Lines to skip before looking for the header.")] = None
    no_header: Annotated[bool, Option("--no-header", help="There is no header; columns are 1, 2, ...")] = False
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252 or utf-16. By default UTF-8.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook, if several could be meant.")] = (
        None
    )
    decimal_comma: Annotated[bool, Option("--decimal-comma", help="1,250 is a decimal, and 1.250 a thousand.")] = False
    decimal_point: Annotated[bool, Option("--decimal-point", help="1.250 is a decimal, and 1,250 a thousand.")] = False
    thousands: Annotated[str | None, Option(metavar="CHAR", help="The only thousands separator.")] = None
    missing: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="A marker of missing values, besides NA and the like. Repeat it for more."),
    ] = None
    not_missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A usual marker, such as NA, that is a label here.")
    ] = None
    case: Annotated[
        Literal["keep", "merge"] | None, Option(help="What to do with labels that differ only in case.")
    ] = None

    def to_options(self) -> ReadOptions:
        """Return the file reader's options. Raise `ValueError` if the flags conflict, or `sep` is invalid."""
        if self.decimal_comma and self.decimal_point:
            raise ValueError("Give --decimal-comma or --decimal-point, but not both.")
        if self.thousands == ("," if self.decimal_comma else "."):
            raise ValueError("--thousands cannot be the decimal mark too. For 1.234,5 pass --decimal-comma as well.")
        sep = "\t" if self.sep in ("tab", "\\t") else self.sep
        if sep is not None and not (len(sep) == 1 and sep.isascii()):
            raise ValueError(f"--sep takes one character, or tab, not {sep!r}. Save a space-aligned file as CSV.")
        decimal_mark = "," if self.decimal_comma else "." if self.decimal_point or self.thousands else None
        missing, not_missing = (tuple(map(str.strip, markers or ())) for markers in (self.missing, self.not_missing))
        return ReadOptions(
            sep,
            self.skip,
            self.no_header,
            self.encoding,
            self.sheet,
            decimal_mark,
            self.thousands,
            missing,
            not_missing,
            self.case,
        )


@dataclasses.dataclass(frozen=True)
class RegressionFlags:
    """The flags that select the columns of a regression."""

    target: Annotated[str, Option(metavar="COL", help="What to predict.")]
    group: Groups
    features: Annotated[str, Option(metavar="A,B", help="By default, every column that has no other part.")] = ""
    exclude: Annotated[str, Option(metavar="A,B", help="Columns that are no features.")] = ""
    categorical: Annotated[str, Option(metavar="A,B", help="Features whose numbers are labels.")] = ""
    weight: Weight = None
    log_target: Annotated[bool, Option("--log-target", help="Model the target's logarithm.")] = False
    log_offset: Annotated[float | None, Option(metavar="C", help="Model log(target + C), for a target with zeros.")] = (
        None
    )
    drop_missing: DropMissing = False
    min_frequency: MinFrequency = MIN_SHARED_ROWS

    @contextlib.contextmanager
    def open_reader(
        self, file: Path, read_flags: ReadFlags, cluster: str | None = None, **other_roles: Any
    ) -> Iterator["RegressionReader"]:
        """Yield a reader of these columns of `file`, of `cluster`, and of `other_roles`, which are `ColumnRoles`."""
        from jaxfront.cli.files.regression import ColumnRoles, RegressionReader
        from jaxfront.cli.files.table import open_file_table

        require_distinct_groups(self.group)
        roles = ColumnRoles(
            target=self.target,
            groups=self.group,
            features=parse_list(self.features),
            exclude=parse_list(self.exclude),
            categorical=parse_list(self.categorical),
            weight=self.weight,
            cluster=cluster,
            log_offset=0.0 if self.log_target and self.log_offset is None else self.log_offset,
            **other_roles,
        )
        with open_file_table(file, [*roles.non_feature_names, *roles.features], read_flags.to_options()) as table:
            yield RegressionReader(table, roles, self.drop_missing)


@dataclasses.dataclass(frozen=True)
class ModelFlags(RegressionFlags):
    """`RegressionFlags` with a loss, its further columns, and clusters."""

    loss: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="squared_error, log_loss, poisson, gamma or tweedie:POWER. By default the first, or "
            "log_loss for a yes/no target.",
        ),
    ] = None
    offset: Annotated[str | None, Option(metavar="COL", help="What each row adds to the linear predictor.")] = None
    exposure: Annotated[
        str | None, Option(metavar="COL", help="Each row's time or amount at risk, under a loss with a log link.")
    ] = None
    cluster: Cluster = None

    def open_model_reader(
        self, file: Path, read_flags: ReadFlags, **other_roles: Any
    ) -> contextlib.AbstractContextManager["RegressionReader"]:
        """Return `open_reader` with these columns too. Raise `ValueError` if the loss conflicts with a logarithm."""
        from jaxfront.formulas.losses import LOG_LOSS, SQUARED_ERROR

        loss = parse_loss(self.loss or "squared_error")
        is_logged = self.log_target or self.log_offset is not None
        if loss != SQUARED_ERROR and is_logged:
            raise ValueError(f"--loss {self.loss} has its own link, so it takes neither --log-target nor --log-offset.")
        roles = {"offset": self.offset, "exposure": self.exposure}
        allows_text_target = loss == LOG_LOSS or not (self.loss or is_logged)
        return self.open_reader(
            file, read_flags, self.cluster, allows_text_target=allows_text_target, **roles, **other_roles
        )

    def select_loss(self, reader: "RegressionReader") -> "Loss":
        """Return the loss that `--loss` names, or else the one that suits the target of `reader`."""
        return parse_loss(self.loss or ("log_loss" if reader.has_text_target else "squared_error"))

    def read_population(self, file: Path, read_flags: ReadFlags) -> tuple["EmpiricalPopulation", "RegressionReader"]:
        """Return the population of the rows of `file`, and their closed reader."""
        from jaxfront.simulation.empirical import EmpiricalPopulation

        with self.open_model_reader(file, read_flags) as reader:
            loss = self.select_loss(reader)
            return EmpiricalPopulation(reader.read_chunks, loss=loss, min_frequency=self.min_frequency), reader
