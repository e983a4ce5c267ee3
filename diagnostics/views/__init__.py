"""Convert analysis results to plain-text headlines, charts and tables, shared by the dashboard and the report."""
