import base64
import pickle
import re

import matplotlib
import shap

from tests.helpers import SPECIAL_CHARACTER_STRINGS, make_audit, make_signal_frame, make_special_character_frame


def test_html_repr_escapes_user_text_embeds_charts_and_allows_pickling():
    audit = make_audit(make_special_character_frame(), trees=5)
    assert "predicts “&lt;i&gt;y&lt;/i&gt;”" in audit._repr_html_()
    html = audit.importance()._repr_html_()
    svgs = [base64.b64decode(svg) for svg in re.findall(r'base64,([^"]+)', html)]
    assert svgs and all(b"role-mark" in svg for svg in svgs)
    assert SPECIAL_CHARACTER_STRINGS[0] not in html
    assert pickle.loads(pickle.dumps(audit.importance())).table.equals(audit.importance().table)


def test_explanation_is_accepted_by_shap_beeswarm():
    matplotlib.use("Agg")
    assert shap.plots.beeswarm(make_audit(make_signal_frame(), trees=3).explain(), show=False).collections
