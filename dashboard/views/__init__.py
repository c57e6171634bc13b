"""One module for each page. The folder is not called `pages`, which Streamlit would take for its own."""
