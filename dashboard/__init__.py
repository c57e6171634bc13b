"""Streamlit pages. They show what `results` gives them, and compute nothing."""
