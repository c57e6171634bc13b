"""The script that Streamlit runs for every view."""

import os
from pathlib import Path

import streamlit as st

from dashboard import overview
from results.store.database import Database, StoreError
from results.store.overview import Overviews


@st.cache_resource(show_spinner=False)
def overviews() -> Overviews:
    file = os.environ.get("KERNELFARM_STORE_FILE")
    return Overviews(Database(Path(file) if file else os.environ["KERNELFARM_DATABASE"]))


st.set_page_config(page_title="Kernelfarm", page_icon=Path(__file__).with_name("icon.svg").read_text(), layout="wide")
st.html(Path(__file__).with_name("style.css"))
try:
    overview.show(overviews())
except StoreError as error:
    st.text(str(error))
