const [LEFT, WIDTH, HEIGHT] = [80, 780, 150];

function panel(
  top: number,
  title: string,
  color: string,
  points: [seconds: number, value: number][],
  span: number,
  ceiling: number,
) {
  const y = (value: number) => (top + HEIGHT * (1 - value / ceiling)).toFixed(1);
  const line = points.map(([at, value]) => `${(LEFT + (WIDTH * at) / span).toFixed(1)},${y(value)}`).join(" ");
  return [
    `<text x="${LEFT}" y="${top - 12}" font-weight="bold">${title}</text>`,
    ...[0, ceiling / 2, ceiling].map(
      (value) =>
        `<path d="M${LEFT} ${y(value)}h${WIDTH}" stroke="#d0d7de"/><text x="${LEFT - 8}" y="${y(value)}" dy="4" text-anchor="end">${value.toLocaleString("en")}</text>`,
    ),
    `<polyline fill="none" stroke="${color}" stroke-width="1.5" points="${line}"/>`,
  ];
}

/** A storm's backlog, above the lag of another namespace in the same store. */
export function plotLag(
  startedAt: number,
  storm: number,
  batches: { at: number; records: number }[],
  quiet: { dueAt: number; lag: number }[],
) {
  const since = (time: number) => (time - startedAt) / 1000;
  let left = storm;
  const backlog = batches.map(({ at, records }): [number, number] => {
    left -= records;
    return [since(at), Math.max(0, left)];
  });
  const lags = quiet
    .toSorted((first, second) => first.dueAt - second.dueAt)
    .map(({ dueAt, lag }): [number, number] => [since(dueAt), lag]);
  const span = Math.ceil(lags[lags.length - 1][0] / 4) * 4;
  return [
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 430" font-family="sans-serif" font-size="13">',
    '<rect width="900" height="430" fill="#fff"/>',
    ...panel(35, "The storm's messages that are still waiting", "#d95f02", backlog, span, storm),
    ...panel(
      235,
      "Lag of a quiet namespace in the same store, in seconds",
      "#0969da",
      lags,
      span,
      Math.max(2, Math.ceil(Math.max(...lags.map(([, lag]) => lag)))),
    ),
    ...[0, 1, 2, 3, 4].map(
      (quarter) =>
        `<text x="${LEFT + (WIDTH * quarter) / 4}" y="410" text-anchor="middle">${(span * quarter) / 4} s</text>`,
    ),
    "</svg>\n",
  ].join("\n");
}
