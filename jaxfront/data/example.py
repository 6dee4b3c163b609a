"""The example data."""

from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

CREDIT = (
    "Health Insurance Experiment, year 1, collected by the RAND Corporation; the extract used by Cameron "
    "and Trivedi (Microeconometrics, 2005), as distributed by statsmodels. Public domain."
)


class Example(NamedTuple):
    """The example data, from `load_example`. It unpacks as `X, y, group`.

    Attributes:
        X: The features.
        y: The target.
        sensitive_features: Each row's group.

    Example:
        >>> import jaxfront as jf
        >>> jf.load_example().to_frame().shape
        (5562, 8)
    """

    X: "pd.DataFrame"
    y: "pd.Series"
    sensitive_features: "pd.Series"

    @property
    def credit(self) -> str:
        """The source of the data."""
        return CREDIT

    def to_frame(self) -> "pd.DataFrame":
        """Return all the columns in one dataframe."""
        return self.X.join([self.y, self.sensitive_features])

    def __repr__(self) -> str:
        return f"Example({len(self.y):,} rows: {self.y.name} on {', '.join(self.X)}, by black)\n{CREDIT}"


def load_example() -> Example:
    """Load 5,562 people from the first year of the RAND Health Insurance Experiment.

    The target is log(1 + medical spending in dollars). The features are the coinsurance rate (`coins`), age
    (`xage`), `female`, log family income (`linc`), an index of chronic disease (`disea`) and physical
    limitation (`physlm`). The group is `black`, 1 if the head of the household is Black.

    Returns:
        An `Example`, which unpacks as `X, y, group`.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> list(X.columns)
        ['coins', 'xage', 'female', 'linc', 'disea', 'physlm']
    """
    import pandas as pd

    with (files("jaxfront.data") / "randhie.csv").open() as file:
        table = pd.read_csv(file)
    return Example(table.drop(columns=["meddol", "black"]), np.log1p(table.meddol).rename("log_spending"), table.black)
