// Says what the pointer is on. A recording's words reach the page only as text nodes.

const tooltip = byId("tooltip");

// A title, and pairs of a term and its value.
function describe({ heading, mark, name, reading, steps, slice, partner, from, to }) {
  if (heading) return [heading, []];
  const start = ["start", moment(from, 1000)];
  if (slice) return describeSlice(slice, partner, to - from, start);
  if (mark) return [mark.title, [["what", mark.text], ["time", to > from && duration(to - from)], start]];
  if (reading) {
    const [time, busy, , state] = reading;
    return [name, [["busy", busy !== null && `${busy}%`], ["state", state], ["read at", moment(time, 1e6)]]];
  }
  const times = [["mean", duration(meanOf(steps))], ["worst", duration(steps[3])]];
  return [`${number(steps[2])} ${steps[2] === 1 ? "step" : "steps"}`, [...times, start]];
}

function describeSlice({ process, track, lane, at }, partner, length, start) {
  const { name, operands, error } = process.details[lane.detail[at]];
  const onStream = track.role === "stream";
  const extra = lane.pollsOrSlack[at];
  const other = partner && partner.track.name;
  return [onStream ? name.work : name.call, [
    ["time", lane.open[at] ? `${length ? duration(length) + ", " : ""}never seen to end` : duration(length)],
    ["estimate", onStream && extra && `may have ended ${duration(extra * 1000)} earlier`],
    ["polls", !onStream && extra && number(extra)],
    ["error", error],
    ["kernel", name.kernel],
    [name.tone === "launch" ? "shape" : "size", operands],
    ["queued by", onStream && other && `${name.call} on ${other}`],
    ["queued on", !onStream && other],
    ["line", name.place],
    ["source", name.source],
    start,
  ]];
}

function showTooltip(found, { clientX, clientY }) {
  const element = (tag, ...children) => {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  };
  const [title, pairs] = describe(found);
  const terms = pairs.filter(([, value]) => value).flatMap(([term, value]) => [
    element("dt", term),
    element("dd", ["kernel", "source"].includes(term) ? element("code", value) : value),
  ]);
  tooltip.replaceChildren(element("strong", title), element("dl", ...terms));
  tooltip.hidden = false;
  const beside = (at, size, room) => `${Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 4)}px`;
  tooltip.style.left = beside(clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.top = beside(clientY, tooltip.offsetHeight, innerHeight);
}
