// Numbers as people read them.

export const count = (value) => Math.round(value).toLocaleString("en-US");
export const rate = (value) => (value > 0 && value < 99.95 ? value.toFixed(1) : count(value));
export const percent = (ratio) => `${Math.round(ratio * 100)}%`;
export const duration = (seconds) => (seconds < 1 ? `${count(seconds * 1000)} ms` : `${rate(seconds)} s`);
export const bytes = (value) => (value < 2 ** 30 ? `${count(value / 2 ** 20)} MiB` : `${rate(value / 2 ** 30)} GiB`);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
