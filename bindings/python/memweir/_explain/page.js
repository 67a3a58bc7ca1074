// Draws the charts and sorts the table. Plotly reads its labels as markup, so it is given numbers
// only, and the file's own text reaches the page through textContent.
"use strict";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const SERIES = ["reserved", "active", "requested"];
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
const tip = document.getElementById("tip");

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const unitOf = (bytes) => Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 6);
const size = (bytes) => `${+(bytes / 1024 ** unitOf(bytes)).toFixed(2)} ${UNITS[unitOf(bytes)]}`;

function showTips(chart, linesFor) {
  chart.removeAllListeners("plotly_hover");
  chart.removeAllListeners("plotly_unhover");
  chart.on("plotly_unhover", () => (tip.hidden = true));
  chart.on("plotly_hover", ({ points, event }) => {
    tip.textContent = linesFor(points).filter(Boolean).join("\n");
    tip.hidden = false;
    const fitsRight = event.clientX + tip.offsetWidth + 30 < innerWidth;
    const left = fitsRight ? event.clientX + 14 : event.clientX - tip.offsetWidth - 14;
    tip.style.left = `${Math.max(left, 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
}

function fillLegend(legend, entries) {
  legend.replaceChildren(
    ...entries.map((entry) => {
      const item = document.createElement("span");
      item.appendChild(document.createElement("i")).style.background = `var(--${entry.colour})`;
      item.append(entry.name);
      return item;
    }),
  );
}

function layout(more) {
  const clear = "rgba(0,0,0,0)";
  const font = { color: colour("muted"), family: "system-ui, sans-serif", size: 12 };
  return { paper_bgcolor: clear, plot_bgcolor: clear, font, showlegend: false, ...more };
}

async function drawTimeline(section, data) {
  const chart = section.querySelector(".timeline");
  if (!chart) return;
  const axis = data.seconds ? (section.dataset.axis ?? "events") : "events";
  section.querySelector(".axes").hidden = !data.seconds;
  for (const button of section.querySelectorAll(".axes button")) {
    button.setAttribute("aria-pressed", button.dataset.axis === axis);
  }
  const x = data[axis];
  const names = SERIES.filter((name) => data[name]);
  const most = data[names[0]].reduce((a, b) => Math.max(a, b));
  const unit = unitOf(most);
  const scaled = (bytes) => bytes / 1024 ** unit;
  const traces = names.map((name) => ({
    x,
    y: data[name].map(scaled),
    mode: "lines",
    hoverinfo: "none",
    line: { color: colour(name), width: 1.4, shape: "hv" },
    ...(name !== "active" && { fill: "tozeroy", fillcolor: colour(`${name}-fill`) }),
  }));
  const mark = (points, heights, symbol, name) => ({
    x: points.map((point) => x[point]),
    y: heights.map(scaled),
    customdata: points,
    mode: "markers",
    hoverinfo: "none",
    cliponaxis: false,
    marker: { symbol, size: 11, color: colour(name), line: { color: colour("card"), width: 1 } },
  });
  // A failure is drawn at the height that it asked for, unless that would dwarf the rest.
  const wanted = data.failures.map((each) => Math.min(data.requested[each.point] + each.size, 2 * most));
  traces.push(mark([data.peak], [data.requested[data.peak]], "circle", "text"));
  traces.push(mark(data.failures.map((each) => each.point), wanted, "x", "bad"));

  const grid = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
  const spike = { showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid" };
  await Plotly.react(
    chart,
    traces,
    layout({
      margin: { l: 10, r: 12, t: 8, b: 10 },
      hovermode: "x",
      xaxis: {
        ...grid,
        ...spike,
        spikecolor: colour("muted"),
        title: { text: axis === "events" ? `${data.eventName}s` : "seconds", standoff: 4 },
      },
      yaxis: { ...grid, rangemode: "tozero", ticklabelstandoff: 6, ticksuffix: ` ${UNITS[unit]}` },
      shapes: data.failures.map(({ point }) => ({
        type: "line",
        x0: x[point],
        x1: x[point],
        yref: "paper",
        y0: 0,
        y1: 1,
        line: { color: colour("bad"), width: 1, dash: "dot" },
      })),
    }),
    CONFIG,
  );
  fillLegend(section.querySelector(".series"), [
    ...names.map((name) => ({ name, colour: name })).reverse(),
    { name: "peak", colour: "text" },
    ...(data.failures.length ? [{ name: "out of memory", colour: "bad" }] : []),
  ]);
  showTips(chart, (points) => {
    const marked = points.filter((each) => each.curveNumber >= names.length);
    const point = Math.max(-1, ...marked.map((each) => each.customdata));
    const at = point < 0 ? points[0].pointIndex : point;
    const failure = data.failures.find((each) => each.point === at);
    const time = data.seconds ? `, at ${data.seconds[at].toFixed(3)} s` : "";
    return [
      failure && `out of memory: ${size(failure.size)} requested, ${failure.cause}`,
      `${data.eventName} ${data.events[at].toLocaleString("en")}${time}`,
      ...names.map((name) => `${name} ${size(data[name][at])}`),
    ];
  });
}

async function drawMap(section, data) {
  const chart = section.querySelector(".map");
  const cells = data.cells.map(([row, start, width, owner, bytes, pieces, address]) => {
    return { row, start, width, owner: data.owners[owner], bytes, pieces, address };
  });
  const colours = Object.fromEntries(data.owners.map((each) => [each.colour, colour(each.colour)]));
  const bars = {
    type: "bar",
    orientation: "h",
    y: cells.map((cell) => cell.row),
    base: cells.map((cell) => cell.start),
    x: cells.map((cell) => cell.width),
    width: 0.88,
    hoverinfo: "none",
    marker: {
      color: cells.map((cell) => colours[cell.owner.colour]),
      line: { color: colour("card"), width: cells.map((cell) => (cell.width > 0.004 ? 0.6 : 0)) },
    },
  };
  await Plotly.react(
    chart,
    [bars],
    layout({
      margin: { l: 0, r: 0, t: 0, b: 0 },
      barmode: "overlay",
      hovermode: "closest",
      xaxis: { visible: false, range: [0, 1] },
      yaxis: { visible: false, range: [data.rows - 0.5, -0.5] },
    }),
    CONFIG,
  );
  const drawn = new Set(cells.map((cell) => cell.owner));
  const named = data.owners.filter((each) => drawn.has(each) && each.colour !== "other");
  const others = named.length < drawn.size ? [{ name: "other holders", colour: "other" }] : [];
  fillLegend(section.querySelector(".owners"), [...named, ...others]);
  showTips(chart, ([{ pointIndex }]) => {
    const { owner, bytes, pieces, address } = cells[pointIndex];
    return [
      owner.name,
      size(bytes) + (data.hasAddresses ? ` at ${address}` : ""),
      pieces > 1 && `the largest part of ${pieces.toLocaleString("en")} small pieces`,
    ];
  });
}

async function draw() {
  const section = document.querySelector("section:not([hidden])");
  for (const button of document.querySelectorAll("[data-show]")) {
    button.setAttribute("aria-pressed", button.dataset.show === section.dataset.device);
  }
  const data = JSON.parse(section.querySelector("script").textContent);
  await drawTimeline(section, data);
  await drawMap(section, data);
  section.dataset.drawn = "";
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumber = heading.classList.contains("n");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : isNumber;
  for (const each of heading.parentNode.children) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const value = (row) => row.cells[heading.cellIndex].dataset.value;
  const name = (row) => row.querySelector(".name").textContent;
  const compare = (a, b) =>
    isNumber ? value(a) - value(b) : name(a).localeCompare(name(b), "en", { numeric: true });
  body.append(...[...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b))));
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  if (target.closest("th")) return sortBy(target.closest("th"));
  if (target.dataset.axis) target.closest("section").dataset.axis = target.dataset.axis;
  if (target.dataset.show) {
    for (const section of document.querySelectorAll("section")) {
      section.hidden = section.dataset.device !== target.dataset.show;
    }
  }
  draw();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
