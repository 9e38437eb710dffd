"""Decodes a trace against Perfetto's own schema, and checks its structure."""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as schema  # type: ignore


@dataclass
class Slice:
    name: str
    start: int
    on_thread: bool
    notes: dict[str, Any]
    flows_out: list[int]
    flows_in: list[int]


def decode(path: Path) -> list[Any]:
    trace = schema.Trace.FromString(path.read_bytes())
    size = len(trace.SerializeToString())
    # A field of the wrong type is kept as unknown too.
    trace.DiscardUnknownFields()
    assert len(trace.SerializeToString()) == size, "the trace has fields that Perfetto lacks"
    assert trace.packet[0].sequence_flags & schema.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    return list(trace.packet)


def slices_of(packets: list[Any]) -> list[Slice]:
    """Fails on a track or string that was not declared, and on slices that do not nest."""
    tracks, names, keys, values = {}, {}, {}, {}
    depths: dict[int, int] = defaultdict(int)
    times: dict[int, int] = defaultdict(int)
    slices = []
    for packet in packets:
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert not track.HasField("parent_uuid") or track.parent_uuid in tracks
            tracks[track.uuid] = track
            continue
        interned, event = packet.interned_data, packet.track_event
        names.update({name.iid: name.name for name in interned.event_names})
        keys.update({key.iid: key.name for key in interned.debug_annotation_names})
        values.update({v.iid: v.str.decode() for v in interned.debug_annotation_string_values})
        track = tracks[event.track_uuid]
        assert track.HasField("counter") == (event.type == event.TYPE_COUNTER)
        assert packet.timestamp >= times[track.uuid], f"{track} goes back in time"
        times[track.uuid] = packet.timestamp
        depths[track.uuid] += {event.TYPE_SLICE_BEGIN: 1, event.TYPE_SLICE_END: -1}.get(
            event.type, 0
        )
        assert depths[track.uuid] >= 0, f"{track} ends a slice that never began"
        if event.type in (event.TYPE_SLICE_BEGIN, event.TYPE_INSTANT):
            notes = {
                keys[note.name_iid]: values[note.string_value_iid]
                if note.string_value_iid
                else note.uint_value
                for note in event.debug_annotations
            }
            on_thread = any(
                one.HasField("thread") for one in (track, tracks.get(track.parent_uuid, track))
            )
            flows = list(event.flow_ids), list(event.terminating_flow_ids)
            slices.append(Slice(names[event.name_iid], packet.timestamp, on_thread, notes, *flows))
    assert not any(depths.values()), "a slice never ends"
    return slices


def check_flows(slices: list[Slice]) -> int:
    """Returns how many kernels are joined to their launches."""
    calls = {flow: one for one in slices for flow in one.flows_out}
    assert len(calls) == sum(len(one.flows_out) for one in slices), "two flows share an id"
    kernels = 0
    for work in slices:
        for flow in work.flows_in:
            call = calls.pop(flow)
            assert call.on_thread and not work.on_thread and call.start <= work.start, (call, work)
            assert call.notes.get("kernel") == work.notes.get("kernel"), (call, work)
            kernels += "kernel" in work.notes
        assert work.on_thread or work.flows_in or "kernel" not in work.notes, (
            f"{work} has no launch"
        )
    assert not calls, f"{len(calls)} flows lead nowhere"
    assert kernels, "no flow joins a launch to a kernel"
    return kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("findings", type=Path)
    arguments = parser.parse_args()
    slices = slices_of(decode(arguments.trace))
    kernels = check_flows(slices)
    names = {one.name for one in slices}
    for finding in json.loads(arguments.findings.read_text())["findings"]:
        assert f"{finding['severity']}[{finding['code']}]" in names, finding
    print(f"trace: {len(slices)} slices decode, and flows join {kernels} launches to their kernels")


if __name__ == "__main__":
    main()
