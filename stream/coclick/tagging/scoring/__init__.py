"""The models that score (video, tag) pairs. `coclick.training` fits their parameters.

The field names of `BlendWeights`, `JudgedPairScores` and the dataclasses nested in them are array
paths in stored models.
"""
