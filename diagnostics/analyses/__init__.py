"""Each analysis takes an AnalysisContext and returns a frozen result that holds tables and no fitted models."""
