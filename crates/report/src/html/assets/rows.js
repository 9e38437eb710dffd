// The kinds of row. Each has a `name` and a `height`, can `draw` itself from a `top`, and can
// `find` what lies at a time and a height within it.

const LANE = 20;
const REACH = 3;

function markRow(name, marks) {
  return {
    name,
    height: LANE + 6,
    draw(pen, scale, top) {
      for (const mark of marks) {
        const extent = extentOf(scale, mark.from, mark.to, 3);
        if (!extent) continue;
        const [left, width] = extent;
        const strong = ["error", "warning", "note"].includes(mark.tone);
        box(pen, mark.tone, left, top + 4, width, LANE - 2);
        const text = `${mark.title} · ${duration(mark.to - mark.from)}`;
        if (width > 40) label(pen, strong ? "card" : "ink", text, left + 6, top + 13.5, width - 10, "600 11px");
      }
    },
    find(scale, time) {
      const reach = REACH * scale.perPixel;
      const mark = marks.findLast((mark) => mark.from - reach <= time && time <= mark.to + reach);
      return mark && { mark, from: mark.from, to: mark.to };
    },
  };
}

// A reading tells of the time since the one before. A dot shows when it was taken.
function gaugeRow({ name, readings }) {
  const height = 38;
  const since = (at) => readings[Math.max(at - 1, 0)][0];
  const after = (time) => firstWhere(readings.length, (at) => readings[at][0] >= time);
  return {
    name,
    height,
    draw(pen, scale, top) {
      for (let at = after(scale.from); at < readings.length; at++) {
        const [time, busy, slowed] = readings[at];
        const extent = extentOf(scale, since(at), time, 0);
        if (!extent) break;
        if (busy === null) continue;
        const [left, width] = extent;
        const rise = Math.round((Math.min(busy, 100) / 100) * (height - 9));
        const [tone, y] = [slowed ? "warning" : "load", top + height - 3 - rise];
        box(pen, tone, left, y, width, rise, 0.2);
        box(pen, tone, left, y - 1, Math.max(width, 1), 1.5);
        if ((width > 12 || at === 0) && time <= scale.to) box(pen, tone, left + width - 2, y - 2.5, 4, 4);
      }
    },
    find(scale, time) {
      const reach = REACH * scale.perPixel;
      const at = after(time - reach);
      if (at === readings.length || time + reach < since(at)) return null;
      return { name, reading: readings[at], from: since(at), to: readings[at][0] };
    },
  };
}

function trackRow(process, track) {
  return {
    name: track.name,
    height: track.counts.length * LANE + 6,
    process,
    track,
    laneTop: (lane) => 4 + track.lanes.indexOf(lane) * LANE,
    draw(pen, scale, top) {
      load(process);
      for (const [from, to] of process.gaps) {
        const extent = extentOf(scale, from, to);
        if (extent) hatch(pen, extent, top, this.height);
      }
      for (const lane of track.lanes) drawLane(pen, scale, top + this.laneTop(lane), { process, track, lane });
    },
    find(scale, time, y) {
      load(process);
      const lane = track.lanes[clamp(Math.floor((y - 3) / LANE), 0, track.lanes.length - 1)];
      const distance = (at) => Math.max(lane.start[at] - time, time - lane.end[at]);
      let at = firstWhere(lane.count, (at) => lane.end[at] >= time);
      if (at === lane.count || (at > 0 && distance(at - 1) < distance(at))) at--;
      if (distance(at) <= REACH * scale.perPixel) {
        const slice = { process, track, lane, at };
        return { slice, partner: partnerOf(slice), from: lane.start[at], to: lane.end[at] };
      }
      const gap = process.gaps.find(([from, to]) => from <= time && time <= to);
      const mark = { title: "History not kept", text: "only the latest calls are kept, and those round stalls" };
      return gap && { mark, from: gap[0], to: gap[1] };
    },
  };
}

function toneOf({ name, error }, track) {
  if (error) return "error";
  return track.role === "stream" && name.tone === "launch" ? name.shade : name.tone;
}

// Takes one step for each pixel at most, however many slices there are.
function drawLane(pen, scale, top, place) {
  const { process, track, lane } = place;
  const { count, start, end, busyBefore } = lane;
  let run = { left: 0, right: 0 };
  const flush = () => run.tone && box(pen, run.tone, run.left, top, run.right - run.left, LANE - 2, run.alpha);
  let at = firstWhere(count, (at) => end[at] >= scale.from);
  while (at < count && start[at] <= scale.to) {
    if (end[at] - start[at] >= 2 * scale.perPixel) {
      drawSlice(pen, scale, top, place, at++);
      continue;
    }
    const left = Math.max(Math.floor(scale.x(start[at])), view.left);
    const edge = scale.time(left + 1);
    const next = firstWhere(count, (other) => start[other] >= edge, at + 1);
    // Only the last slice that starts in a pixel can be wide.
    const until = end[next - 1] - start[next - 1] >= 2 * scale.perPixel ? next - 1 : next;
    // Paler where the lane is mostly idle, judged over enough neighbours to be steady.
    const [first, last] = [Math.max(at - 8, 0), Math.min(until + 8, count)];
    const density = (busyBefore[last] - busyBefore[first]) / (end[last - 1] - start[first] || 1);
    const alpha = until - at > 1 && density < 0.25 ? 0.55 : 1;
    const tone = crowdTone(process, track, lane, at, until);
    const right = Math.max(left + 1, Math.ceil(scale.x(end[until - 1])));
    if (run.right >= left && run.tone === tone && run.alpha === alpha) {
      run.right = Math.max(run.right, right);
    } else {
      run.right = Math.min(run.right, left);
      flush();
      run = { left, right, tone, alpha };
    }
    at = until;
  }
  flush();
}

// The colour of the longest among the first slices in a pixel.
function crowdTone(process, track, { start, end, detail }, from, until) {
  let longest = from;
  for (let at = from + 1; at < Math.min(until, from + 32); at++) {
    if (end[at] - start[at] > end[longest] - start[longest]) longest = at;
  }
  const tone = toneOf(process.details[detail[longest]], track);
  return tone.startsWith("kernel") ? "kernel" : tone;
}

function drawSlice(pen, scale, top, { process, track, lane }, at) {
  const [start, end] = [lane.start[at], lane.end[at]];
  const detail = process.details[lane.detail[at]];
  const onStream = track.role === "stream";
  const [left, full] = extentOf(scale, start, end);
  const width = full > 3 ? full - 1 : full;
  // The part in which the work may already have ended is paler.
  const sureEnd = onStream ? end - lane.pollsOrSlack[at] * 1000 : end;
  const sure = clamp(Math.round(scale.x(sureEnd)) - left, 0, width);
  const tone = toneOf(detail, track);
  box(pen, tone, left, top, sure, LANE - 2);
  box(pen, tone, left + sure, top, width - sure, LANE - 2, 0.55);
  if (width < 36) return;
  const length = duration(end - start) + (lane.open[at] ? ", never seen to end" : "");
  const parts = [onStream ? detail.name.work : detail.name.call];
  if (width > 220) parts.push(length, detail.name.place);
  label(pen, detail.error ? "card" : "ink", parts.filter(Boolean).join(" · "), left + 5, top + 9.5, width - 8, "11px");
}

// The heading of a process or a machine, which folds its rows away.
function groupRow(name, rows, open, process) {
  return { name, rows, open, process, height: 26, draw() {}, find: () => null };
}
