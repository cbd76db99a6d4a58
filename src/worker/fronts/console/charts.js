// Small charts in SVG. Each gives its figures as text too.

import { h } from "./dom.js";

/**
 * A bar that fills to `value` out of `most`.
 * @param {number} value
 * @param {number} most
 * @param {boolean} warns Whether it changes colour when it is nearly full.
 */
export function meter(value, most, warns = true) {
  const percent = most > 0 ? Math.min(100, (100 * value) / most) : 0;
  return h(warns && percent >= 80 ? "svg.meter.high" : "svg.meter", { "aria-hidden": "true" },
    h("rect", { width: `${percent.toFixed(1)}%`, height: "100%", rx: 3 }));
}

/**
 * One row for each count that is not zero, the largest first.
 * @param {Iterable<[string, number]>} counts
 * @param {string} none What to say if there is no such row.
 */
export function ranking(counts, none) {
  const rows = [...counts].filter(([, count]) => count > 0).sort((a, b) => b[1] - a[1]);
  if (!rows.length) return h("p.empty", {}, none);
  return h("div.ranking", {}, rows.slice(0, 8).map(([name, count]) =>
    [h("span", {}, name), meter(count, rows[0][1], false), h("b", {}, count.toLocaleString("en"))]));
}

/** @param {[string, number][]} counts In order. */
export function histogram(counts) {
  const most = Math.max(1, ...counts.map(([, count]) => count));
  return h("div.histogram", {}, counts.map(([name, count]) => {
    const percent = (100 * count) / most;
    return h("div", {},
      h("b", {}, count ? count.toLocaleString("en") : "\u00a0"),
      h("svg", { "aria-hidden": "true" },
        h("rect", { y: `${100 - percent}%`, width: "100%", height: `${percent}%`, rx: 3 })),
      h("span", {}, name));
  }));
}

/**
 * @param {[number, number][]} samples Times in milliseconds with their values, the oldest first.
 * @param {(value: number) => string} show
 */
export function history(samples, show) {
  const [start] = samples[0];
  const [end, latest] = samples[samples.length - 1];
  const peak = Math.max(...samples.map(([, value]) => value));
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(peak || 1)) - 1);
  const top = step * Math.ceil((peak * 1.15 + 1) / step);
  const drawn = end > start
    ? samples.map(([time, value]) => [(time - start) / (end - start), value])
    : [[0, latest], [1, latest]];
  const points = drawn.map(([x, value]) => `${100 * x},${100 - (100 * value) / top}`).join(" ");
  const label = `Now ${show(latest)}, and at most ${show(peak)}`;
  return h("div.history", {},
    h("div.scale", {}, [top, top / 2, 0].map((value) => h("span", {}, show(value)))),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      [0, 50, 100].map((y) => h("line", { x2: 100, y1: y, y2: y })),
      h("polygon", { points: `0,100 ${points} 100,100` }),
      h("polyline", { points })),
    h("div.times", {}, [start, end].map((time) => h("span", {}, new Date(time).toLocaleTimeString()))));
}
