"""Build a Plan from a Table and its settings, and from the Plan the Dataset that models are fitted on."""
