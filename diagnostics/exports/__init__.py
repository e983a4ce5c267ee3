"""Output formats: JSON, the HTML report, notebook HTML, the reproduction script and CSV."""
