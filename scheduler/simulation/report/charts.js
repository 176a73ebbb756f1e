// Draws each chart from the JSON that stands before it.
for (const element of document.querySelectorAll('[data-chart="new"]')) {
  const { data, layout } = JSON.parse(element.previousElementSibling.textContent);
  const axis = { automargin: true, fixedrange: true, gridcolor: "#e1e4ea", zerolinecolor: "#c5cad5", title: { standoff: 10 } };
  const house = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#576072" },
    colorway: ["#4468dc", "#e07b1f", "#18988b", "#d6467e", "#8558d3", "#689f2c", "#1c9ad2", "#9a6545"],
    margin: { l: 8, r: 8, t: 8, b: 8 },
    showlegend: true,
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { namelength: -1 },
    xaxis: axis,
    yaxis: axis,
  };
  element.style.height = `${layout.height ?? 320}px`;
  Plotly.newPlot(element, data, { ...layout, template: { layout: house } }, { displayModeBar: false, responsive: true })
    .then(() => (element.dataset.chart = "drawn"));
}
