"""A CART tree builder that reproduces scikit-learn's trees node for node, without sorting at each node.

Read the modules in this order (scikit-learn's counterpart is in parentheses):

1. ranked_features.py encodes each feature as ranks, once per matrix.
2. state.py defines the working memory of one tree.
3. impurity.py scores a candidate split (Criterion), and bound.py rules out most candidates before that.
4. histogram.py counts a node's samples by feature level and class, and presorted.py keeps the continuous features in
   order. Both give the splitter a sorted list of levels (the sort in the Partitioner).
5. splitter.py finds a split on one feature (BestSplitter and RandomSplitter).
6. builder.py samples the features and builds the tree (DepthFirstTreeBuilder).

One tie that is broken differently changes the rest of the tree. So the random stream, the order of sampling features
and visiting nodes, and the order of operations in each floating-point formula are scikit-learn's, and must stay so.
Samples may be summed in any order: bootstrap counts and the scaled regression target are integers, so sums are exact.
Without a bootstrap, sample weights are rounded to integers and take the role of the bootstrap counts.
"""
