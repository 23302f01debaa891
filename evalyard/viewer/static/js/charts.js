// Draws each `canvas[data-chart]` from the series in the script beside it. A point is
// {x, y, low, high, href, lines}: a pass rate, its interval, its run and its tooltip.
{
  const DAY_MS = 86_400_000;
  const SHAPES = ["circle", "rect", "triangle", "rectRot"];
  const MOST_BANDS = 3;
  const LINE_HEIGHT = 14;
  const language = document.documentElement.lang;

  // A canvas cannot resolve light-dark(), so an element does it.
  const colour = (name) => {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const { color } = getComputedStyle(probe);
    probe.remove();
    return color;
  };
  const faded = (color) => Chart.helpers.color(color).alpha(0.13).rgbString();

  const marks = ({ name, index, round, points }) => {
    const color = colour(`series-${index}`);
    const look = { borderColor: color, backgroundColor: color, pointStyle: SHAPES[round % SHAPES.length], borderDash: round ? [2 + 3 * round, 3] : [] };
    return { label: name, data: points, ...look, clip: 8, pointHitRadius: 10 };
  };
  const guide = (data, style) => ({ data, pointRadius: 0, pointHitRadius: 0, pointHoverRadius: 0, ...style });

  const withWhisker = (series) => {
    const dots = { ...marks(series), pointRadius: 6, pointHoverRadius: 8, named: true };
    const style = { borderColor: dots.borderColor, borderWidth: 1, pointStyle: "line", pointRadius: 5 };
    const whiskers = series.points.map(({ x, low, high }) => guide([{ x, y: low }, { x, y: high }], style));
    return [dots, ...whiskers];
  };

  // Many bands would merge into one, so then the intervals are only in the tooltips.
  const withBand = (series, _, all) => {
    const line = { ...marks(series), borderWidth: 2, pointRadius: series.points.length > 40 ? 0 : 2.5 };
    const edge = (key) => series.points.map((point) => ({ x: point.x, y: point[key] }));
    const band = { borderWidth: 0, fill: "+1", backgroundColor: faded(line.borderColor) };
    if (all.length > MOST_BANDS) return [line];
    if (series.points.length === 1) return withWhisker(series);
    return [line, guide(edge("low"), band), guide(edge("high"), { borderWidth: 0 })];
  };

  const costAxis = (series) => ({
    beginAtZero: series.length <= MOST_BANDS,
    grace: "10%",
    ticks: { maxTicksLimit: 6, format: { style: "currency", currency: "USD", currencyDisplay: "narrowSymbol", minimumFractionDigits: 2, maximumFractionDigits: 6 } },
  });

  // Ticks sit on runs, since round numbers of milliseconds are not round dates.
  const timeAxis = (series) => {
    const times = [...new Set(series.flatMap(({ points }) => points.map(({ x }) => x)))].sort((a, b) => a - b);
    const span = times.at(-1) - times[0];
    const format = new Intl.DateTimeFormat(language, {
      ...(span > DAY_MS / 4 && { month: "short", day: "numeric" }),
      ...(span < 4 * DAY_MS && { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }),
      ...(span < 600_000 && { second: "2-digit" }),
    });
    const margin = span * 0.02 || 1000;
    return {
      min: times[0] - margin,
      max: times.at(-1) + margin,
      afterBuildTicks(axis) {
        const gap = span / Math.max(2, Math.floor(axis.chart.width / 110));
        axis.ticks = [];
        for (const value of times) {
          if (!(value - axis.ticks.at(-1)?.value < gap)) axis.ticks.push({ value });
        }
      },
      ticks: { maxRotation: 0, callback: (value) => format.format(value) },
    };
  };

  // Writes each point's name at the nearest free place, with a line to it if that is not beside it.
  const names = {
    id: "names",
    afterDatasetsDraw(chart) {
      const { ctx, chartArea } = chart;
      const dots = chart.data.datasets.map((dataset, index) => ({ ...dataset, dot: chart.getDatasetMeta(index).data[0] }));
      const named = dots.filter(({ named, dot }) => named && dot);
      const taken = named.map(({ dot }) => ({ x: dot.x - 6, y: dot.y, width: 12 }));
      const isFree = ({ x, y, width }) =>
        x >= chartArea.left && x + width <= chart.width && y >= chartArea.top + 6 && y <= chartArea.bottom - 6 &&
        !taken.some((box) => Math.abs(box.y - y) < LINE_HEIGHT - 1 && box.x < x + width && x < box.x + box.width);
      Object.assign(ctx, { font: `12px ${Chart.defaults.font.family}`, textAlign: "left", textBaseline: "middle", lineWidth: 0.5 });
      chart.named = [];
      for (const { label, borderColor, dot } of named) {
        const text = label.includes("/") ? label.slice(label.indexOf("/") + 1) : label;
        const { width } = ctx.measureText(text);
        const shifts = Array.from({ length: 50 }, (_, n) => Math.ceil(n / 2) * (n % 2 ? 1 : -1) * LINE_HEIGHT);
        const places = shifts.flatMap((shift) => [dot.x + 14, dot.x - 14 - width].map((x) => ({ x, y: dot.y + shift, width })));
        const place = places.find(isFree);
        if (!place) continue;
        taken.push(place);
        chart.named.push(label);
        ctx.fillStyle = ctx.strokeStyle = borderColor;
        ctx.fillText(text, place.x, place.y);
        ctx.stroke(new Path2D(`M${dot.x} ${dot.y}L${place.x > dot.x ? place.x - 2 : place.x + width + 2} ${place.y}`));
      }
    },
  };

  // Where many series crowd together, the axis closes in on them.
  const rateRange = (series) => {
    const points = series.flatMap(({ points }) => points);
    if (series.length <= MOST_BANDS) return { min: 0, max: 1 };
    const low = points.reduce((least, point) => Math.min(least, point.low), 1);
    const high = points.reduce((most, point) => Math.max(most, point.high), 0);
    return { min: Math.max(0, Math.ceil(low * 10 - 1) / 10), max: Math.min(1, Math.floor(high * 10 + 1) / 10) };
  };

  const KINDS = {
    cost: { datasets: withWhisker, axis: costAxis },
    time: { datasets: withBand, axis: timeAxis },
  };

  const pointAt = (chart, [hit]) => hit && chart.data.datasets[hit.datasetIndex].data[hit.index];

  const draw = (canvas) => {
    const series = JSON.parse(canvas.nextElementSibling.textContent);
    const { datasets, axis } = KINDS[canvas.dataset.chart];
    const frame = { grid: { color: colour("line"), drawTicks: false }, border: { display: false } };
    new Chart(canvas, {
      type: "line",
      plugins: canvas.dataset.chart === "cost" ? [names] : [],
      data: { datasets: series.flatMap(datasets) },
      options: {
        animation: false,
        maintainAspectRatio: false,
        locale: language,
        interaction: { mode: "nearest", intersect: true },
        onClick: (_, hits, chart) => pointAt(chart, hits)?.href && location.assign(pointAt(chart, hits).href),
        onHover: (_, hits, chart) => (canvas.style.cursor = pointAt(chart, hits)?.href ? "pointer" : ""),
        scales: {
          x: { type: "linear", ...axis(series), grid: { display: false }, border: { color: colour("line") } },
          y: { ...frame, ...rateRange(series), ticks: { maxTicksLimit: 6, padding: 8, callback: (rate) => `${Math.round(rate * 1000) / 10}%` } },
        },
        plugins: {
          legend: {
            display: canvas.dataset.chart === "time" && series.length > 1,
            position: "bottom",
            onClick: null,
            labels: { usePointStyle: true, boxHeight: 7, filter: ({ text }) => Boolean(text) },
          },
          tooltip: {
            displayColors: false,
            filter: ({ raw }) => raw.lines,
            callbacks: { title: ([item]) => item?.dataset.label, label: ({ raw }) => raw.lines },
          },
        },
      },
    });
  };

  const drawAll = () => {
    for (const chart of Object.values(Chart.instances)) chart.destroy();
    Chart.defaults.color = colour("muted");
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    document.querySelectorAll("canvas[data-chart]").forEach(draw);
  };

  document.addEventListener("refreshed", drawAll);
  document.addEventListener("recoloured", drawAll);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  document.fonts.ready.then(drawAll);
}
