import streamlit as st
from streamlit.runtime.uploaded_file_manager import DeletedFile

from diagnostics.ui.widgets import render_file_uploader


def test_file_uploader_ignores_already_released_upload(monkeypatch):
    session_state, received_uploads = {"uploads:Rows:0": DeletedFile("an id")}, []
    monkeypatch.setattr(st, "session_state", session_state)
    monkeypatch.setattr(st, "file_uploader", lambda label, key, on_change: on_change())
    render_file_uploader("Rows", lambda *upload: received_uploads.append(upload))
    assert (received_uploads, list(session_state)) == ([], ["uploads:Rows:0"])
