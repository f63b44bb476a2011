const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
// A saved PNG always has the light theme.
const LIGHT_COLORS = { foreground: "#1c2430", surface: "#fff", grid: "#eceef1", axis: "#c8cdd5" };

function createPlotlyTemplate(getColor) {
  const axis = { gridcolor: getColor("grid"), linecolor: getColor("axis"), zeroline: false, automargin: true, title: { standoff: 8 } };
  return {
    layout: {
      font: { family: getComputedStyle(document.body).fontFamily, size: 13, color: getColor("foreground") },
      paper_bgcolor: getColor("surface"),
      plot_bgcolor: getColor("surface"),
      margin: { l: 10, r: 14, t: 14, b: 10 },
      legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
      hovermode: "closest",
      dragmode: false,  // so that a swipe scrolls the page; the magnifier button enables zooming
      xaxis: axis,
      yaxis: axis,
    },
  };
}

function saveAsPng(chart) {
  const titleText = `${document.querySelector("#title").textContent}: ${chart.ariaLabel}`;
  const title = { text: titleText.replaceAll("&", "&amp;").replaceAll("<", "&lt;"), x: 0.02, y: 0.98, yanchor: "top" };
  const layout = { ...chart.layout, title, margin: { t: 90, l: 50, r: 30, b: 40 }, template: createPlotlyTemplate((name) => LIGHT_COLORS[name]) };
  const filename = titleText.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-");
  Plotly.downloadImage({ data: chart.data, layout }, { filename, format: "png", width: 900, height: 540, scale: 3 });
}

function hideOverlappingLabels(chart) {
  const visibleBoxes = [];
  for (const label of chart.querySelectorAll(".annotation")) {
    const box = label.getBoundingClientRect();
    const overlaps = visibleBoxes.some((other) =>
      box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom);
    label.style.visibility = overlaps ? "hidden" : "";
    if (!overlaps) visibleBoxes.push(box);
  }
}

const config = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [[{ name: "save", title: "Save as PNG", icon: Plotly.Icons.camera, click: saveAsPng }, "zoom2d", "resetScale2d"]],
};
const createThemedTemplate = () =>
  createPlotlyTemplate((name) => getComputedStyle(document.body).getPropertyValue(`--${name}`));
for (const chart of document.querySelectorAll(".chart")) {
  const { data, layout } = JSON.parse(chart.firstChild.textContent);
  chart.replaceChildren();
  Plotly.newPlot(chart, data, { ...layout, template: createThemedTemplate() }, config).then(() => {
    hideOverlappingLabels(chart);
    chart.on("plotly_afterplot", () => hideOverlappingLabels(chart));
  });
  darkSchemeQuery.addEventListener("change", () => Plotly.relayout(chart, { template: createThemedTemplate() }));
}

function compareSortKeys(first, second) {
  const [isFirstText, isSecondText] = [first, second].map((key) => Number.isNaN(Number(key)));
  if (isFirstText && isSecondText) return first.localeCompare(second, "en", { numeric: true });
  return isFirstText - isSecondText || first - second;
}

const headings = [...document.querySelectorAll(".sortable th")];
headings.forEach((heading, columnIndex) => heading.addEventListener("click", () => {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = document.querySelector("tbody");
  const getSortKey = (cell) => cell.dataset.sortKey ?? cell.textContent.trim();
  const rows = [...body.rows].map((row) => [getSortKey(row.cells[columnIndex]), row]);
  rows.sort(([a], [b]) => !a - !b || sign * compareSortKeys(a, b));  // empty cells stay last
  body.append(...rows.map(([, row]) => row));
}));
