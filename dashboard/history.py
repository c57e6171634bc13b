"""A strip of a library's recent runs. A click on one opens it."""

from html import escape

import plotly.graph_objects as go
import streamlit as st

from dashboard.markup import heading
from results.report import Verdict
from results.store.overview import RunEntry

MAX_RUNS = 40
MARKS = {
    Verdict.PASS: ("circle", "#16a34a"),
    Verdict.REGRESSED: ("x", "#dc2626"),
    Verdict.INCOMPLETE: ("triangle-up", "#d97706"),
    Verdict.NOTHING_TO_RUN: ("circle-open", "#808080"),
}


def show(entries: list[RunEntry], current: int) -> None:
    recent = entries[:MAX_RUNS][::-1]
    # Positions, not hashes, go on the axis: a hash like 1234e56 would turn it numeric.
    position = {entry.run.id: number for number, entry in enumerate(recent)}
    figure = go.Figure()
    for verdict, (symbol, colour) in MARKS.items():
        if runs := [entry.run for entry in recent if entry.verdict is verdict]:
            figure.add_scatter(
                x=[position[run.id] for run in runs],
                y=[0] * len(runs),
                customdata=[[run.id] for run in runs],
                hovertext=[escape(f"{run.head.short} {run.head.subject}", quote=False) for run in runs],
                hoverinfo="text",
                mode="markers",
                name=verdict.value,
                marker={"symbol": symbol, "color": colour, "size": 15},
            )
    if current in position:
        band = {"x0": position[current] - 0.3, "x1": position[current] + 0.3}
        figure.add_vrect(**band, fillcolor="gray", opacity=0.15, line_width=0, layer="below")
    figure.update_xaxes(tickvals=list(position.values()), ticktext=[entry.run.head.sha[:7] for entry in recent])
    figure.update_xaxes(fixedrange=True, showgrid=False, zeroline=False, range=[-0.5, max(len(recent), 8) - 0.5])
    figure.update_yaxes(visible=False, fixedrange=True)
    figure.update_layout(height=110, margin={"l": 0, "r": 0, "t": 0, "b": 0}, showlegend=True, dragmode=False)

    heading("Runs", "the oldest first; a click opens one")
    key = f"history-{current}"

    def open_run() -> None:
        if points := st.session_state[key].selection.points:
            st.query_params["run"] = str(points[0]["customdata"][0])

    st.plotly_chart(figure, key=key, on_select=open_run, selection_mode="points", config={"displayModeBar": False})
