"""File inputs and outputs of the commands and the Python API."""
