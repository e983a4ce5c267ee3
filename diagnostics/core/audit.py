"""The Audit class. Each result is computed on first use, and stored in the audit's Record."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, cast, overload

import pandas as pd

from diagnostics.analyses import ablation, calibration, complexity, scoring
from diagnostics.analyses.bias.profile import BiasProfile
from diagnostics.analyses.challengers.comparison import ChallengerComparison
from diagnostics.analyses.confusion import ConfusionMatrix
from diagnostics.analyses.context import is_complete
from diagnostics.analyses.ensemble import EnsembleDiagnostics
from diagnostics.analyses.explain import Waterfall, to_shap_explanation
from diagnostics.analyses.fairness import FairnessReport
from diagnostics.analyses.feature_ablation import FeatureAblation
from diagnostics.analyses.gains import Gains
from diagnostics.analyses.importance import FeatureImportance
from diagnostics.analyses.lift import Lift
from diagnostics.analyses.model_comparison import ModelComparison
from diagnostics.analyses.oob import OobAgreement
from diagnostics.analyses.overfitting import DepthCurves
from diagnostics.analyses.periods import PeriodScores
from diagnostics.analyses.residuals import Residuals
from diagnostics.analyses.routing import Routing
from diagnostics.analyses.segments import WeakSegments
from diagnostics.analyses.small_tree import SmallTree
from diagnostics.analyses.splits.scores import SplitScores
from diagnostics.analyses.stability import Stability
from diagnostics.analyses.threshold import ThresholdSelection, validate_threshold_rule
from diagnostics.analyses.tuning import TuningResult
from diagnostics.checks.acceptance import Acceptance
from diagnostics.checks.finding import Finding
from diagnostics.checks.verdict import Findings
from diagnostics.config.options import IntegerOption, from_keywords
from diagnostics.config.settings import ReadOptions, Settings, ThresholdRule
from diagnostics.core.derivation import create_audit, derive_with_table_and_settings, supports_routing
from diagnostics.core.record import Record, Review
from diagnostics.core.runner import AnalysisRunner
from diagnostics.data.encoding import format_value
from diagnostics.data.second_file import NewRows
from diagnostics.data.target import find_class_index
from diagnostics.errors import InputError, MissingEstimatorError
from diagnostics.formatting import quote_name
from diagnostics.models.model import UserEstimator
from diagnostics.reading.table import Table, load_source


class Audit:
    """The public methods of an audit. `runner` resolves its requests, and `derivation` creates other audits from it."""

    def __init__(self, runner: AnalysisRunner) -> None:
        self.runner = runner
        self.record, self.dataset, self.context = runner.record, runner.dataset, runner.context
        self.table, self.settings = runner.record.table, runner.record.settings

    @classmethod
    def from_table(cls, table: Table, settings: Settings, user_estimator: UserEstimator | None = None) -> Self:
        """Create an audit of `table`. With `user_estimator`, the table must include its raw frame."""
        return create_audit(cls, table, settings, user_estimator)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Create an audit from a loaded `record`, discarding the results that must be computed again.

        Those are incomplete results, and a passed refit check, which must also pass in this environment.
        """
        record.results = {
            request: result
            for request, result in record.results.items()
            if is_complete(result.value) and (request.name != "refit" or result.value.caution)
        }
        return cls(AnalysisRunner(record, is_loaded=bool(record.results)))

    @property
    def review(self) -> Review:
        return self.record.review

    def with_settings(self, **changes: Any) -> Self:
        """Return an audit of the same table with `changes` to its settings. It refits only what depends on them."""
        return derive_with_table_and_settings(self, self.table, self.settings.apply_changes(changes))

    def ask(self, name: str, **arguments: Any) -> Any:
        """Return the result of the analysis `name`, and include it in the report.

        Analyses that failed earlier are retried. A warning is issued if refits do not reproduce the audited model.
        """
        self.context.clear_failures()
        request = self.runner.build_request(name, **arguments)
        result = self.runner.resolve_request(request)
        self.runner.mark_viewed(request)
        for caution in self.runner.list_refit_cautions():
            warnings.warn(caution, stacklevel=3)
        return result

    # The core results

    def findings(self) -> Findings:
        """Run all checks, and return the verdict with its findings."""
        return cast(Findings, self.ask("verdict"))

    def feature_ablation(self) -> FeatureAblation:
        """Return the score as the most important column is removed, again and again."""
        return cast(FeatureAblation, self.ask("feature_ablation"))

    def split_scores(self) -> SplitScores:
        """Return the score on shuffled rows, on new groups and going forward in time."""
        return cast(SplitScores, self.ask("split_scores"))

    def models(self) -> ModelComparison:
        """Compare the cross-validated scores of the models and the baselines."""
        return cast(ModelComparison, self.ask("models"))

    def depth(self) -> DepthCurves:
        """Return the training and CV scores as a function of tree depth."""
        return cast(DepthCurves, self.ask("depth"))

    def oob(self) -> OobAgreement:
        """Compare the out-of-bag scores with the CV scores."""
        return cast(OobAgreement, self.ask("oob"))

    def importance(self, model: str | None = None) -> FeatureImportance:
        """Return the feature importances of `model`, by default the audited model."""
        return cast(FeatureImportance, self.ask("importance", model=model))

    def tuning(self) -> TuningResult:
        """Search for better hyperparameters."""
        return cast(TuningResult, self.ask("tuning"))

    @overload
    def threshold(self, *, min_accuracy: float | None, **rule: Any) -> Routing: ...
    @overload
    def threshold(self, **rule: Any) -> ThresholdSelection: ...

    def threshold(self, **rule: Any) -> ThresholdSelection | Routing:
        """Select the decision threshold. Keywords, such as max_fpr=0.05, first update the stored threshold rule.

        With the keyword `min_accuracy`, the result is the routing rule's.
        """
        if self.runner.is_applicable("threshold"):
            self.update_threshold_rule(**rule)
        return cast(ThresholdSelection | Routing, self.ask("routing" if "min_accuracy" in rule else "threshold"))

    def confusion_matrix(self) -> ConfusionMatrix:
        """Return the held-out confusion matrix of more than two classes, and each class's precision and recall."""
        return cast(ConfusionMatrix, self.ask("confusion_matrix"))

    def routing(self) -> Routing:
        """Return coverage against accuracy, and the threshold for the stored `min_accuracy` if there is one."""
        return cast(Routing, self.ask("routing"))

    def challengers(self) -> ChallengerComparison:
        """Compare the columns of `challenger_scores` with the audited model."""
        return cast(ChallengerComparison, self.ask("challengers"))

    def periods(self) -> PeriodScores:
        """Return the score in each period of a time split."""
        return cast(PeriodScores, self.ask("periods"))

    def residuals(self, level: float | None = None) -> Residuals:
        """Analyze a regression's residuals. `level` is the prediction interval's coverage, and is stored for reuse."""
        result: Residuals = self.ask("residuals", level=self.review.interval_level if level is None else level)
        self.review.interval_level = result.level
        return result

    def lift(self) -> Lift:
        """Return a regression's actual and predicted means by decile of the prediction, and its Gini coefficient."""
        return cast(Lift, self.ask("lift"))

    # The review

    def update_threshold_rule(self, **changes: Any) -> None:
        """Change the threshold rule by the keywords of `threshold`, such as max_fpr=0.05."""
        self.set_threshold_rule(self.review.rule.apply_keywords(**changes))

    def set_threshold_rule(self, rule: ThresholdRule) -> None:
        """Validate `rule` against the classes and the score scale, and store it. An InputError changes nothing."""
        if rule.label is not None:
            rule = replace(rule, label=self.dataset.classes[find_class_index(self.dataset.classes, rule.label)])
        validate_threshold_rule(rule, self.dataset.is_ranking_only)
        if rule.min_accuracy is not None and not supports_routing(self.dataset):
            raise InputError(
                f"min_accuracy={rule.min_accuracy:g} needs probabilities of more than two classes (--min-accuracy). "
                "With two, set a floor on precision (--min-precision)."
            )
        self.review.rule = rule

    def accept(self, finding: Finding, reason: str) -> None:
        """Accept `finding` as a known risk, with `reason` for the report. An empty `reason` revokes the acceptance."""
        if not (isinstance(finding, Finding) and isinstance(reason, str)):
            raise InputError("accept takes one of findings().findings, and the reason as a string.")
        target = self.settings.target
        accepted = [
            acceptance for acceptance in self.review.accepted if not acceptance.matches_finding(finding, target)
        ]
        if reason.strip():
            accepted.append(Acceptance.from_finding(finding, target, reason.strip()))
        self.review.accepted = tuple(accepted)

    @property
    def is_test_set_open(self) -> bool:
        return self.runner.is_test_set_open

    @property
    def is_verdict_review_dependent(self) -> bool:
        """Whether any finding can depend on the threshold rule or the test set."""
        return self.is_test_set_open or bool(self.settings.protected)

    @property
    def changes_after_test_opened(self) -> list[str]:
        """The display names of the settings that changed after the test set was first opened."""
        return self.record.holdout_log.list_changes_since_opened(self.record.evaluation_config)

    def open_test(self) -> None:
        """Open the test set, and log that. The threshold and the residuals then also report on the test rows."""
        if len(self.dataset.test) < 2:
            raise InputError("This audit has no test set to open. Set a test size above 0.")
        if self.context.is_estimator_missing and not self.is_test_set_open:
            raise MissingEstimatorError
        self.record.holdout_log.record_open_event(self.dataset.test_set_digest, self.record.evaluation_config)

    # Further analyses

    def leaf_curve(self, model: str | None = None) -> complexity.ValidationCurve:
        """Return the validation curve of `model` over the minimum leaf size."""
        return cast(complexity.ValidationCurve, self.ask("leaf_curve", model=model))

    def learning_curve(self, model: str | None = None) -> complexity.ValidationCurve:
        """Return the scores of `model` as a function of the number of training rows."""
        return cast(complexity.ValidationCurve, self.ask("learning_curve", model=model))

    def pruning(self) -> complexity.ValidationCurve:
        """Return the validation curve of a single tree along its cost-complexity pruning path."""
        return cast(complexity.ValidationCurve, self.ask("pruning"))

    def small_tree(self, depth: int | None = None) -> SmallTree:
        """Fit a decision tree that is shallow enough to read, with at most `depth` levels."""
        return cast(SmallTree, self.ask("small_tree", depth=depth))

    def stability(self) -> Stability:
        """Measure how much the fitted models change with the training sample."""
        return cast(Stability, self.ask("stability"))

    def ensemble(self) -> EnsembleDiagnostics:
        """Measure the strength of an ensemble's trees, and the correlation between them."""
        return cast(EnsembleDiagnostics, self.ask("ensemble"))

    def trimming(self) -> ablation.FeatureTrimming:
        """Measure the score without the unimportant features."""
        return cast(ablation.FeatureTrimming, self.ask("trimming"))

    def weak_segments(self) -> WeakSegments:
        """Find the segments of rows on which the held-out error is unusually high."""
        return cast(WeakSegments, self.ask("weak_segments"))

    def bias(self, column: str | None = None, label: object = None) -> BiasProfile:
        """Compare mean predictions with mean outcomes by `column`, by default the one with the largest bias."""
        class_label = None if label is None else str(label)
        return cast(BiasProfile, self.ask("bias", column=column, class_label=class_label, may_fit=True))

    def reliability(self) -> calibration.ReliabilityCurve:
        """Return the calibration curve of the held-out probabilities."""
        return cast(calibration.ReliabilityCurve, self.ask("reliability"))

    def gains(self) -> Gains:
        """Return the cumulative gains and the lift of the held-out scores."""
        return cast(Gains, self.ask("gains"))

    def rates_by(self, column: str) -> calibration.LevelRates:
        """Return the rates at the decision threshold for each level of `column`."""
        return cast(calibration.LevelRates, self.ask("rates_by", column=column))

    def protected(self) -> FairnessReport:
        """Compare the model's performance across the groups of the protected columns."""
        return cast(FairnessReport, self.ask("protected"))

    # Explanations and predictions

    def explain(self, label: object = None) -> Any:
        """Return a shap.Explanation of held-out rows for the class `label`, for use with shap's plots."""
        return to_shap_explanation(self.ask("explanations", label=label), self.dataset)

    def find_row(self, column: str, value: object) -> int:
        """Return the table position of the first row whose `column` equals `value`. Raise InputError if none does."""
        values = self.table.frame[self.table.get_column(str(column)).name]
        formatted_value = format_value(value).strip()
        matches = values.index[values.astype(object).map(format_value) == formatted_value]
        if matches.empty:
            raise InputError(f"No row has {quote_name(formatted_value)} in {quote_name(column)}.")
        return int(matches[0])

    def mistakes(self, most: int = 20) -> list[int]:
        """Return the table positions of up to `most` rows with the worst held-out predictions."""
        return list(self.runner.get_result("mistakes").row_indices[: IntegerOption(0).validate_value("most", most)])

    def explain_row(self, row: int, edits: Mapping[str, object] | None = None, label: object = None) -> Waterfall:
        """Return the SHAP waterfall of the row at the 0-based table position `row`.

        `edits` maps column names to replacement values, for a what-if prediction. A multiclass audit explains the
        predicted class, unless `label` names another.
        """
        if not isinstance(edits or {}, Mapping):
            raise InputError(f"edits must be a dictionary from column names to values, not {edits!r}.")
        formatted_edits = tuple((name, format_value(value)) for name, value in (edits or {}).items())
        row_index = IntegerOption(0).validate_value("row", row)
        waterfall = self.ask("waterfall", row=row_index, label=label, edits=formatted_edits, predicted=label is None)
        return cast(Waterfall, waterfall)

    def predictions(self) -> pd.DataFrame:
        """Return a table with the held-out prediction of each training row."""
        return scoring.build_held_out_table(self.context, self.review.rule, self.review.interval_level)

    def score(self, source: object, **options: Any) -> scoring.ScoredRows:
        """Predict the rows of `source`: a probability and a flag, or a value and an interval. `options` parse it."""
        new_rows = NewRows(*load_source(source), from_keywords(ReadOptions, options))
        return cast(scoring.ScoredRows, self.ask("scored_rows", new=new_rows))
