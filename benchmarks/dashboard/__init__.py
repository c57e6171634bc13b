"""The dashboard on a generated year. Its figures are random numbers, and only its size is real."""
