"""The models that can be audited, behind one interface that declares the capabilities of each."""
