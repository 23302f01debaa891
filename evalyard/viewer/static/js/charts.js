// Draws each `canvas[data-chart]` from the series in the script beside it. A point is
// {x, y, low, high, href, lines}: a pass rate, its interval, its run and its tooltip.
{
  const DAY_MS = 86_400_000;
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

  const marks = ({ name, index, points }) => {
    const color = colour(`series-${index}`);
    return { label: name, data: points, borderColor: color, backgroundColor: color, clip: 8, pointHitRadius: 10 };
  };
  const guide = (data, style) => ({ data, pointRadius: 0, pointHitRadius: 0, pointHoverRadius: 0, ...style });

  const withWhisker = (series) => {
    const dots = { ...marks(series), pointRadius: 6, pointHoverRadius: 8, named: true };
    const style = { borderColor: dots.borderColor, borderWidth: 2, pointStyle: "line", pointRadius: 5 };
    const whiskers = series.points.map(({ x, low, high }) => guide([{ x, y: low }, { x, y: high }], style));
    return [dots, ...whiskers];
  };

  const withBand = (series) => {
    const line = { ...marks(series), borderWidth: 2, pointRadius: series.points.length > 40 ? 0 : 2.5 };
    const edge = (key) => series.points.map((point) => ({ x: point.x, y: point[key] }));
    const band = { borderWidth: 0, fill: "+1", backgroundColor: faded(line.borderColor) };
    if (series.points.length === 1) return withWhisker(series);
    return [line, guide(edge("low"), band), guide(edge("high"), { borderWidth: 0 })];
  };

  const costAxis = () => ({
    beginAtZero: true,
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

  // Writes a lone point's name beside it, on the side that has room, unless another name is there.
  const names = {
    id: "names",
    afterDatasetsDraw(chart) {
      const { ctx, chartArea } = chart;
      const taken = [];
      Object.assign(ctx, { font: `12px ${Chart.defaults.font.family}`, textAlign: "left", textBaseline: "middle" });
      chart.data.datasets.forEach(({ label, named, borderColor }, index) => {
        const [dot] = chart.getDatasetMeta(index).data;
        if (!named || !dot) return;
        const { width } = ctx.measureText(label);
        const x = dot.x + 11 + width < chartArea.right ? dot.x + 11 : dot.x - 11 - width;
        const y = Math.max(dot.y, chartArea.top + 9);
        if (taken.some((box) => Math.abs(box.y - y) < 13 && box.x < x + width && x < box.x + box.width)) return;
        taken.push({ x, y, width });
        ctx.fillStyle = borderColor;
        ctx.fillText(label, x, y);
      });
    },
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
      plugins: [names],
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
          y: { ...frame, min: 0, max: 1, ticks: { stepSize: 0.25, padding: 8, callback: (rate) => `${rate * 100}%` } },
        },
        plugins: {
          legend: { display: false },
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
