"""The dashboard's entry point: `streamlit run app.py`.

Streamlit imports this file to start the server, and then runs it as the first screen of each visit.
"""

import streamlit as st

from diagnostics.ui.page import open_landing_page
from diagnostics.ui.server import configure_server

if __name__ == "__main__":
    open_landing_page()
else:
    app = st.App(__file__, **configure_server())
