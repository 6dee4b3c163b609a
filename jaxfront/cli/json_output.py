"""What `--json` prints. Scripts depend on these names, so they are listed and never derived from a class."""

import json
import math
from typing import Any

JSON_FIELDS = {
    "Frontier": "groups sizes group_weights coef intercept risks mean_residuals loo_risks pooled minimax certificate "
    "fairest outcome recommended gain rank lambdas feature_names ridge balance finding "
    "minimax_regret base classes notes",
    "Point": "name groups group_weights coef intercept risks mean_residuals loo_risks lam feature_names is_base",
    "Gain": "groups found worst_group target estimate stderr effective_sizes lower upper significant finding "
    "relative_change baseline_name baseline_risks",
    "Band": "groups sizes group_weights level estimate lower upper stderr gap_lower gap_upper balance notes lambdas",
    "DominanceTest": "groups sizes p_value risks_p_value alternative challengers incumbent_risks alternative_risks "
    "finding",
    "Audit": "groups sizes effective_sizes level threshold pos_label risks mean_residuals metrics calibration "
    "equalized_odds_difference equalized_odds_ratio finding notes",
    "GroupMetric": "estimate lower upper overall difference difference_interval ratio ratio_interval",
    "Calibration": "edges sizes mean_scores mean_targets lower upper",
    "Repair": "groups group_columns sizes group_weights method level reason strength support expected_ks price risks "
    "tradeoff bins histograms splits_ties",
    "ConditionalRepair": "groups group_columns control_columns by_stratum shares reason strength expected_ks price "
    "risks tradeoff splits_ties",
    "Drift": "groups sizes p_value level has_drifted score_shift out_of_range_share unrepaired_share group_p_values "
    "group_ks group_score_shift group_out_of_range_share",
    "Tradeoff": "groups strengths ks wasserstein price shares added_error",
    "BlindRepair": "groups sizes is_applied reason strength expected_ks price risks tradeoff",
    "Effect": "before after bins histograms",
    "Disparity": "groups sizes ks wasserstein mean_gap means group_ks group_wasserstein group_mean_gap level "
    "ks_interval wasserstein_interval mean_gap_interval by_stratum",
    "Sweep": "groups sizes group_weights replicates population estimators deficient_draws notes lambdas empirical "
    "known_covariance n_clusters separated_draws risk_name",
    "Risks": "groups group_weights mean excess std stderr below risks coef intercept",
    "Plan": "groups sizes additional cost budget objective excess_risk stderr group_excess method approaches "
    "n_clusters additional_clusters targets relative_excess population_risks pilot_correction excess_risk_interval "
    "group_excess_intervals gains gain_intervals equivalent_budgets",
}


def convert_to_json(value: Any) -> Any:
    """Return `value` in JSON's types. A number that is not finite becomes None."""
    if fields := JSON_FIELDS.get(type(value).__name__):
        return {name: convert_to_json(getattr(value, name)) for name in fields.split() if hasattr(value, name)}
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, tuple | list):
        return list(map(convert_to_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: Any, **extra_fields: Any) -> None:
    """Print `result` and `extra_fields` as one JSON object."""
    print(json.dumps(convert_to_json(result) | convert_to_json(extra_fields), allow_nan=False))
