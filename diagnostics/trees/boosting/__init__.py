"""The tree builder of histogram gradient boosting, which reproduces scikit-learn's trees node for node.

scikit-learn's builder runs Python code for every node, which is most of a fit on a small table. This one grows a whole
tree in compiled code. It has only what the built-in model uses: no categorical splits, constraints or L2 penalty.

Read state.py, histogram.py, splitter.py and builder.py, in that order.

Gains often tie up to rounding. So the order of every sum and formula is that of scikit-learn 1.10, and must stay so.
"""
