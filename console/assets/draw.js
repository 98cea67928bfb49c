// Draws each canvas[data-chart] with Chart.js, once it is near the screen: a report may have a thousand.

function inUnit(value, unit) {
  if (unit !== "seconds") return value.toLocaleString("en-US");
  const [size, name] = value >= 7200 ? [3600, "h"] : value >= 120 ? [60, "min"] : [1, "s"];
  return `${Number((value / size).toPrecision(3))} ${name}`;
}

function draw(canvas) {
  const { type, unit, labels, series } = JSON.parse(canvas.dataset.chart);
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  Chart.getChart(canvas)?.destroy();
  Chart.defaults.color = colour("muted");
  Chart.defaults.font.family = style.fontFamily;
  const datasets = series.map(({ name, values }, index) => ({
    label: name,
    data: values,
    backgroundColor: colour(`series-${index}`),
    borderColor: colour(`series-${index}`),
    // Lines differ by more than their colour.
    borderDash: index > 0 ? [5, 4] : [],
    borderWidth: type === "line" ? 2 : 0,
    borderRadius: 2,
    pointRadius: 2,
  }));
  const ticks = { maxTicksLimit: 5, callback: (value) => inUnit(value, unit) };
  new Chart(canvas, {
    type,
    data: { labels, datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      plugins: {
        legend: { display: series.length > 1, align: "end", labels: { boxHeight: 1 } },
        tooltip: { callbacks: { label: ({ dataset, raw }) => `${dataset.label}: ${inUnit(raw ?? 0, unit)}` } },
      },
      scales: {
        x: { grid: { display: false }, border: { color: colour("line") }, ticks: { maxRotation: 0, maxTicksLimit: 6 } },
        y: {
          beginAtZero: true,
          grid: { color: colour("line") },
          border: { display: false },
          ticks: unit === "seconds" ? ticks : { ...ticks, precision: 0 },
        },
      },
    },
  });
}

const canvases = () => [...document.querySelectorAll("canvas[data-chart]")];
const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting && !Chart.getChart(target)) draw(target);
  },
  { rootMargin: "100%" },
);

function drawPage() {
  nearScreen.disconnect();
  for (const chart of Object.values(Chart.instances)) chart.destroy();
  canvases().slice(0, 3).forEach(draw);
  for (const canvas of canvases()) nearScreen.observe(canvas);
}

/** A canvas keeps the colours that it was drawn in, so it is drawn again in those of paper. */
function drawFor(isPrinting) {
  document.documentElement.classList.toggle("printing", isPrinting);
  drawPage();
}

addEventListener("DOMContentLoaded", drawPage);
addEventListener("drawpage", drawPage);
addEventListener("beforeprint", () => drawFor(true));
addEventListener("afterprint", () => drawFor(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPage);
