//! The steps by which findings are put together.

use crate::blame::{Stack, allocated_at, printed_assert};
use crate::words::{self, seconds};
use crate::{About, Certainty, Code, Finding, Label, Location, Severity};
use cuwhy_recording::{Call, ModelLine, Process, Xid};
use std::ops::RangeInclusive;

/// Each takes a line of the report, and a framework can load hundreds.
const MAX_BINARIES: usize = 32;
/// A failing GPU logs many, and the first ones name the cause.
const MAX_XIDS: usize = 4;
/// The driver gives the reason first, and then only repeats it from its callers.
const MAX_LOG_LINES: usize = 2;
/// Each is shown with its source.
const MAX_MODEL_LINES: usize = 3;

impl Finding {
    /// A `likely` error, with its code's general advice.
    pub(crate) fn new(about: &About, process: &Process, summary: String) -> Finding {
        Finding {
            code: about.code.into(),
            summary,
            pid: Some(process.pid).filter(|&pid| pid != 0),
            rank: process.rank(),
            help: about.fix.into(),
            ..Finding::default()
        }
    }

    /// Points `host_location` at the user's line that made a call.
    pub(crate) fn blame(&mut self, process: &Process, call: &Call, remark: impl Into<String>) {
        self.device = call.device.map(u32::from).or(self.device);
        self.thread = Some(call.thread);
        self.span_ns = self
            .span_ns
            .or(Some((call.start_ns, call.end_ns.max(call.start_ns))));
        if self.is(Code::DeviceAssert) {
            self.quote_assert(process);
        }
        self.blame_stack(&Stack::of(process, call), remark);
    }

    fn quote_assert(&mut self, process: &Process) {
        if let Some(words) = printed_assert(process) {
            self.say(words);
            self.help = "check the indices, labels or values that this launch was given".into();
        }
    }

    pub(crate) fn blame_stack(&mut self, stack: &Stack, remark: impl Into<String>) {
        self.host_location = stack.location();
        self.host_stack = stack.locations();
        self.label(stack.location(), remark);
        self.label(stack.wrapper(), "by way of this line");
        if let Some(line) = stack.package_line() {
            let operator = stack.operator().map(|name| format!("`{name}` ← "));
            let (operator, place) = (operator.unwrap_or_default(), words::place(&line));
            self.say(format!("below that line: {operator}{place}"));
            self.label(Some(line), "by way of this line");
        }
        self.say_model_lines(stack);
        if let Some(compiled) = stack
            .compiled
            .filter(|&frame| Some(frame) != stack.blamed())
        {
            let location = crate::blame::locate(compiled);
            self.say(format!(
                "it belongs to what torch.compile made of `{}` ({})",
                compiled.function.as_deref().unwrap_or("a function"),
                crate::words::place(&location)
            ));
        }
        match stack.blamed() {
            Some(frame) if frame.borrowed => {
                self.say("the call came from PyTorch's backward pass; the line is the last that started one");
            }
            Some(frame) if frame.line.is_none() => {
                let module = frame
                    .module
                    .as_deref()
                    .map_or("the program", crate::blame::base_name);
                self.say(format!(
                    "{module} has no line information: build it with -g to see lines"
                ));
            }
            Some(_) => {}
            None => {
                self.say("no frame of yours is on that call's stack, or the program is stripped")
            }
        }
    }

    fn say_model_lines(&mut self, stack: &Stack) {
        let lines = stack.model_lines(self.is(Code::DeviceAssert));
        let Some(first) = lines.first() else {
            if let Some((operators, results)) = stack.fused() {
                self.say(format!(
                    "torch.compile made it from {operators}, for the model's {results}"
                ));
            }
            return;
        };
        let location = |line: &ModelLine| Location {
            file: Some(line.file.clone()),
            line: Some(line.line),
            function: None,
        };
        let named = lines.iter().map(|line| {
            format!(
                "`{}` ← {}",
                line.operators.join(", "),
                words::place(&location(line))
            )
        });
        self.say(format!(
            "torch.compile made it from {}{}",
            words::some_of(named, MAX_MODEL_LINES),
            match first.is_shared {
                true => ", and uses it again for the same operators further on",
                false => "",
            }
        ));
        for line in lines.iter().take(MAX_MODEL_LINES) {
            self.label(Some(location(line)), "compiled into that kernel");
        }
    }

    /// Moves the blame from an allocation wrapper to the line that asked for the memory.
    pub(crate) fn move_to(&mut self, caller: Option<Location>) {
        if let Some((caller, label)) = caller.zip(self.labels.first_mut()) {
            (self.host_location, label.location) = (Some(caller.clone()), caller);
        }
    }

    pub(crate) fn name_kernel(&mut self, process: &Process, launch: &Call) {
        self.kernel = words::kernel_signature(process, launch);
    }

    pub(crate) fn lasted(&mut self, from_ns: u64, to_ns: u64) {
        self.span_ns = Some((from_ns, to_ns));
        self.seconds = Some(seconds(to_ns.saturating_sub(from_ns)));
    }

    /// Makes a note of a wait that the program has not ended in.
    pub(crate) fn may_yet_end(&mut self) {
        self.severity = Severity::Note;
        self.summary = format!("still waiting: {}", self.summary);
    }

    pub(crate) fn sure_if(&mut self, is_sure: bool) {
        self.certainty = if is_sure {
            Certainty::Certain
        } else {
            Certainty::Likely
        };
    }

    pub(crate) fn label(&mut self, location: Option<Location>, text: impl Into<String>) {
        self.labels.extend(location.map(|location| Label {
            location,
            text: text.into(),
        }));
    }

    /// A label in another process's source, which this one's evidence may lack.
    pub(crate) fn label_elsewhere(
        &mut self,
        process: &Process,
        location: Option<Location>,
        text: String,
    ) {
        let file = location
            .as_ref()
            .and_then(|location| location.file.as_ref());
        if let Some((file, lines)) =
            file.and_then(|file| process.symbols.sources.get_key_value(file))
        {
            self.sources
                .entry(file.clone())
                .or_default()
                .extend(lines.clone());
        }
        self.label(location, text);
    }

    pub(crate) fn label_call(&mut self, process: &Process, call: &Call, text: impl Into<String>) {
        self.label(Stack::of(process, call).location(), text);
    }

    pub(crate) fn label_allocation(
        &mut self,
        process: &Process,
        made: &Call,
        text: impl Into<String>,
    ) {
        self.label(allocated_at(process, made.site), text);
    }

    pub(crate) fn say(&mut self, evidence: impl Into<String>) {
        let evidence = evidence.into();
        if !self.evidence.contains(&evidence) {
            self.evidence.push(evidence);
        }
    }

    /// How the program's binaries fit a device, where they do not fit it natively.
    pub(crate) fn say_fit(&mut self, process: &Process, device: Option<u16>) {
        let Some((id, card)) = device.and_then(|id| process.devices.get_key_value(&id)) else {
            return;
        };
        for binary in process
            .binaries
            .iter()
            .filter(|binary| !binary.native_on.contains(id))
            .take(MAX_BINARIES)
        {
            self.say(format!(
                "{} has {}; GPU {id} ({}) is sm_{}{}, so {}",
                crate::blame::base_name(&binary.path),
                words::holdings(&binary.cubins, &binary.ptx),
                card.name,
                card.capability[0],
                card.capability[1],
                if binary.compiled_on.contains(id) {
                    "the driver must compile the PTX"
                } else {
                    "none of it can run there"
                },
            ));
        }
    }

    /// The Xid errors of a device within a stretch of time.
    pub(crate) fn say_xids(
        &mut self,
        scene: crate::Scene,
        device: Option<u16>,
        from_ns: u64,
        to_ns: u64,
    ) -> Vec<Xid> {
        self.say_xids_if(scene, device, from_ns..=to_ns, |_| true)
    }

    pub(crate) fn say_xids_if(
        &mut self,
        scene: crate::Scene,
        device: Option<u16>,
        times: RangeInclusive<u64>,
        is_wanted: impl Fn(&Xid) -> bool,
    ) -> Vec<Xid> {
        let uuid = device
            .and_then(|id| scene.process.devices.get(&id))
            .map(|device| &device.uuid);
        let near = scene.run.machine.xids.iter().filter(|xid| {
            times.contains(&xid.at_ns)
                && is_wanted(xid)
                && (uuid.is_none() || xid.gpu.is_none() || xid.gpu.as_ref() == uuid)
        });
        let near: Vec<_> = near.take(MAX_XIDS).cloned().collect();
        near.iter()
            .for_each(|xid| self.say(format!("the driver logged Xid {}: {}", xid.code, xid.text)));
        near
    }

    pub(crate) fn say_driver_log(&mut self, log: &str) {
        // Each line begins with bracketed fields: the time, the thread and the level.
        let messages = log.lines().map(|line| {
            line.split_inclusive(']')
                .skip_while(|part| part.trim_start().starts_with('['))
                .collect::<String>()
        });
        // A "Returning" line ends each call's part, and only the last part is this call's.
        let messages: Vec<String> = messages.filter(|text| !text.trim().is_empty()).collect();
        let is_ending = |text: &String| text.trim().starts_with("Returning ");
        let own = messages
            .split_last()
            .filter(|(last, _)| is_ending(last))
            .map_or(&messages[..], |(_, rest)| rest);
        let messages = own.rsplit(is_ending).next().unwrap_or_default();
        for message in messages.iter().take(MAX_LOG_LINES) {
            self.say(format!("the driver says: {}", message.trim()));
        }
    }
}
