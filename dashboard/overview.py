"""The first page: how a library stands at a commit. The address holds the library and the run."""

import streamlit as st

from dashboard import findings, history, matrix
from dashboard.markup import badge, quiet, tag, verdict_badge
from results.store.overview import Overviews, RunEntry
from results.wording import count


def show(overviews: Overviews) -> None:
    title, library_box, run_box = st.columns([5, 2, 4], vertical_alignment="bottom")
    if not (libraries := overviews.libraries()):
        title.html(tag("div", "Kernelfarm", style="title"))
        st.markdown("No run is stored yet. Start one with `kernelfarm run` in a library, or try `kernelfarm demo`.")
        return
    library = st.query_params.get("library", libraries[0])
    if library not in libraries:
        _say_wrong_address(f"There is no library {library!r}.")
        library = libraries[0]
    entries = {str(entry.run.id): entry for entry in overviews.runs(library)}
    newest = next((key for key, entry in entries.items() if entry.run.is_history), next(iter(entries)))
    chosen = st.query_params.get("run", newest)
    if chosen not in entries:
        _say_wrong_address(f"{library} has no run {chosen!r}.")
        chosen = newest
    entry = entries[chosen]

    picked_library = library_box.selectbox("Library", libraries, libraries.index(library), key=f"library-{library}")
    picked_run = run_box.selectbox(
        "As of", list(entries), list(entries).index(chosen), lambda key: _label(entries[key]), key=f"run-{chosen}"
    )
    if picked_library != library or picked_run != chosen:
        st.query_params.from_dict(
            {"library": picked_library} | ({"run": picked_run} if picked_library == library else {})
        )
        st.rerun()

    head = entry.run.head
    commit = tag(
        "div",
        badge("not judged", "plain") if entry.run.imported else verdict_badge(entry.verdict),
        " ",
        tag("span", head.short, style="code"),
        " ",
        head.subject,
    )
    title.html(tag("div", tag("div", "Kernelfarm", style="title"), commit))
    overview = overviews.at(entry.run.id)
    for problem in () if entry.run.imported else overview.problems[:10]:
        st.html(tag("div", f"! Could not be judged: {problem}", style="ink warn"))
    if overview.selection_misses:
        missed = count(overview.selection_misses, "failure")
        st.html(tag("div", f"! Sweeps up to here found {missed} that selection had missed.", style="ink warn"))
    if overview.cells:
        matrix.show(overview)
    else:
        st.html(quiet("No op has been measured up to this run."))
    findings.show_open(overview)
    findings.show_fixed(overview)
    if judged := [each for each in entries.values() if not each.run.imported]:
        history.show(judged, entry.run.id)


def _label(entry: RunEntry) -> str:
    verdict = "" if entry.run.imported else f"{entry.verdict}: "
    return f"#{entry.run.id}  {entry.run.head.short}  {verdict}{entry.run.head.subject}"


def _say_wrong_address(text: str) -> None:
    st.html(tag("div", f"! {text} This is the latest instead.", style="ink warn"))
