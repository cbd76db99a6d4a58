// Numbers, times and commands, as a person reads them.

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; count >= 1024 && unit < units.length - 1; unit++) count /= 1024;
  return `${count.toFixed(unit && count < 10 ? 1 : 0)} ${units[unit]}`;
}

/** @param {number} count */
export function number(count) {
  return count.toLocaleString("en");
}

/**
 * One busy processor is 100%.
 * @param {number} millicores
 */
export function cpu(millicores) {
  return `${Math.round(millicores / 10)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${seconds * 1000} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

/** @param {string} time */
export function relative(time) {
  const seconds = Math.round((Date.parse(time) - Date.now()) / 1000);
  if (Math.abs(seconds) < 2) return "now";
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

/**
 * The end of an id, which the command line and the API take in place of all of it.
 * @param {string} id
 */
export function shortId(id) {
  return id.slice(-8);
}

/**
 * Quoted as for a shell, so that it is plain where each argument ends.
 * @param {unknown[]} argv
 */
export function commandLine(argv) {
  return argv.map(String)
    .map((word) => (/^[\w+=/.,:@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}
