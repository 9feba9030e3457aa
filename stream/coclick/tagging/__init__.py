"""Inference: candidates, scoring, selection and explanation. No I/O."""
