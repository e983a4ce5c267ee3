import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from diagnostics.data.splits import Fold
from tests.helpers import make_audit


def test_tree_correlation_and_errors_match_published_digits_figures():
    digits = load_digits(as_frame=True).frame
    audit = make_audit(digits, trees=200, test_size=0, keep=digits.columns)
    published_split = Fold(*train_test_split(np.arange(len(digits)), test_size=0.25, random_state=0))
    audit.context.matrix = audit.context.matrix.replace_folds((published_split,))
    table = audit.ensemble().by_max_features.set_index("max_features")
    rows = table.loc[[64, 8, 1]]
    np.testing.assert_allclose(rows["correlation"], [0.30, 0.20, 0.13], atol=0.025)
    np.testing.assert_allclose(rows["tree_error"], [0.195, 0.249, 0.375], atol=0.02)
    np.testing.assert_allclose(rows["forest_error"], [0.053, 0.023, 0.030], atol=0.01)
