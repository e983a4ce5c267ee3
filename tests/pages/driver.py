"""Drive the dashboard's pages with Streamlit's AppTest."""

import html

from streamlit.testing.v1 import AppTest

from diagnostics.ui.page import get_page_script_path
from diagnostics.ui.registry import get_registry
from tests.helpers import REPOSITORY_ROOT

WIDGET_TYPES = (
    "selectbox",
    "number_input",
    "multiselect",
    "button_group",
    "checkbox",
    "text_input",
    "slider",
    "toggle",
)


class AppDriver:
    """Drive the dashboard through AppTest. Each action waits for the audit's jobs, and returns the driver."""

    def __init__(self, frame=None, page="Data"):
        """Open `page`. If `frame` is given, upload it, with its last column as the target, 6 trees and 2 folds."""
        self.app_test = AppTest.from_file(REPOSITORY_ROOT / "app.py", default_timeout=60)
        self.app_test.switch_page(get_page_script_path(page)).run()
        if frame is not None:
            self.app_test.file_uploader[0].upload("t.csv", frame.to_csv(index=False).encode()).run()
            self.set_control("Target", frame.columns[-1])
            self.get_control("Folds").set_value(2)
            self.set_control("Trees", 6)

    @property
    def workspace(self):
        """The session's workspace, or None if it is not in memory."""
        return get_registry().get_cached_workspace(self.app_test.session_state["audit"])

    @property
    def text(self):
        """The unescaped content of the page's HTML elements, without the stylesheet."""
        bodies = [element.proto.body for element in self.app_test.get("html")]
        return html.unescape(" ".join(body for body in bodies if "<style>" not in body))

    def wait_until_idle(self):
        """Rerun the page until no background job is running, and assert that it raised no exception."""
        while self.workspace and self.workspace.runner and self.workspace.runner.is_busy:
            for job in self.workspace.runner.jobs:
                job.future.exception()
            self.app_test.run()
        assert not self.app_test.run().exception
        return self

    def visit_page(self, page):
        self.app_test.switch_page(get_page_script_path(page)).run()
        return self.wait_until_idle()

    def get_control(self, key):
        """Return the widget that `render_control` rendered with `key`, which defaults to its label."""
        widgets = (widget for widget_type in WIDGET_TYPES for widget in self.app_test.get(widget_type))
        return next(widget for widget in widgets if widget.key == f"control:{key}")

    def set_control(self, key, value):
        self.get_control(key).set_value(value).run()
        return self.wait_until_idle()

    def get_button(self, label):
        return next(button for button in self.app_test.button if button.label == label)

    def click_button(self, label):
        self.get_button(label).click().run()
        return self.wait_until_idle()
