//! An allocation wrapper hands the memory to its caller. That shows in its many callers, or in its type.

use super::MAX_WRAPPERS;
use crate::Location;
use crate::blame::{NEAR_LINES, Stack, locate};
use crate::frameworks::Role;
use crate::names::last_name;
use cuwhy_recording::{Frame, Holding, Process, Symbols};
use rustc_hash::FxHashMap;

/// The lines that allocate for many callers, each with how many frames to pass over.
pub struct AllocationWrappers(FxHashMap<Location, usize>);

impl AllocationWrappers {
    /// `known` are all the sites of one moment.
    pub fn new<'a>(process: &Process, known: impl IntoIterator<Item = &'a Holding>) -> Self {
        let mut chains = FxHashMap::default();
        let mut by_line = FxHashMap::<Location, Vec<&Holding>>::default();
        for holding in known {
            let stack = Stack::at(process, holding.site);
            let chain = Vec::from_iter(stack.chain().map(|(_, frame)| locate(frame)));
            if let Some(line) = chain.first().filter(|_| !stack.calls(Role::RunsModule)) {
                by_line.entry(line.clone()).or_default().push(holding);
            }
            chains.insert(holding.site, chain);
        }
        let mut lines_in = FxHashMap::<_, Vec<_>>::default();
        for line in chains.values().flatten() {
            let lines = lines_in.entry((&line.file, &line.function)).or_default();
            if lines.len() < 2 && !lines.contains(&line.line) {
                lines.push(line.line);
            }
        }
        let only_forwards = |line: &Location| lines_in[&(&line.file, &line.function)].len() == 1;
        let depth = |(line, sites): (Location, Vec<&Holding>)| {
            Some((line, wrapper_depth(&chains, &sites, only_forwards)?))
        };
        AllocationWrappers(by_line.into_iter().filter_map(depth).collect())
    }

    /// The stack of an allocation, which blames the line that asked for the memory.
    pub fn stack<'a>(&self, process: &'a Process, site: u64) -> Stack<'a> {
        let mut stack = Stack::at(process, site);
        let shared = stack.location().and_then(|line| self.0.get(&line).copied());
        let chain = stack.chain().take(MAX_WRAPPERS);
        let generic = chain
            .take_while(|(_, frame)| returns_pointer(frame, &process.symbols))
            .count();
        stack.pass_over(generic.max(shared.unwrap_or(0)));
        stack
    }
}

/// A template's name has its return type, as in `float* zeros<float>(int)`. Another function's shows
/// only if its first line is near.
fn returns_pointer(frame: &Frame, symbols: &Symbols) -> bool {
    let function = frame.function.as_deref().unwrap_or("");
    let result = (function.split_once(">(")).and_then(|(head, _)| head.split_once("* "));
    let (file, line) = (frame.file.as_deref().unwrap_or(""), frame.line.unwrap_or(0));
    let mut above =
        (line.saturating_sub(NEAR_LINES)..=line).filter_map(|line| symbols.source_line(file, line));
    let head = format!("*{}(", last_name(function));
    result.is_some_and(|(result, _)| result.matches('<').count() == result.matches('>').count())
        || (frame.module.is_some() && above.any(|text| text.replace(' ', "").contains(&head)))
}

/// How many frames to pass over, if the line of these sites allocates on behalf of several others.
fn wrapper_depth(
    chains: &FxHashMap<u64, Vec<Location>>,
    sites: &[&Holding],
    only_forwards: impl Fn(&Location) -> bool,
) -> Option<usize> {
    let line = |holding: &Holding, depth: usize| chains[&holding.site].get(depth);
    for depth in 1..=MAX_WRAPPERS {
        only_forwards(line(sites[0], depth - 1)?).then_some(())?;
        let mut callers = FxHashMap::<_, Vec<&Holding>>::default();
        for &holding in sites {
            callers
                .entry(line(holding, depth)?)
                .or_default()
                .push(holding);
        }
        let callers = Vec::from_iter(callers.into_values());
        let span = |sites: &[&Holding]| {
            let from_ns = sites.iter().map(|holding| holding.first_ns).min();
            (from_ns, sites.iter().map(|holding| holding.last_ns).max())
        };
        let are_many = match &callers[..] {
            [_] => continue,
            // A warm-up and then the loop are two callers of a step, and not of a wrapper.
            [one, other] => {
                let (one, other) = (span(one), span(other));
                (one.0 <= other.1 && other.0 <= one.1) || (one.0 == one.1 && other.0 == other.1)
            }
            _ => true,
        };
        // If it grows whoever calls it, the line itself keeps the memory.
        let grows = |sites: &Vec<&Holding>| sites.iter().any(|holding| holding.keeps_rising());
        return (are_many && !callers.iter().all(grows)).then_some(depth);
    }
    None
}

#[cfg(test)]
mod tests {
    use crate::blame::allocated_at;
    use crate::testing::*;
    use cuwhy_recording::{Frame, Holding};

    /// The line for the first caller's memory, where `function` allocates on line 10.
    fn blamed(function: &str, callers: &[u32]) -> u32 {
        let mut sketch = Sketch::running();
        let mut sites = Vec::new();
        for &caller in callers {
            let function = Some(function.into());
            let mut holding = Holding::default();
            holding.site = sketch.site(&[
                Frame {
                    function,
                    ..own(10)
                },
                own(caller),
            ]);
            sites.push(holding);
        }
        let first = sites[0].site;
        let head = [(9, "inline float *floats(int n) {".into())].into();
        (sketch.process.symbols.sources).insert("/home/me/main.cu".into(), head);
        sketch.process.memory.entry(0).or_default().latest.sites = sites;
        allocated_at(&sketch.process, first).unwrap().line.unwrap()
    }

    #[test]
    fn memory_is_named_after_the_caller_of_its_wrapper() {
        assert_eq!(blamed("floats(int)", &[20]), 20);
        assert_eq!(blamed("allocate(int)", &[20, 21, 22]), 20);
        assert_eq!(blamed("float* zeros<float>(unsigned long)", &[20]), 20);
    }

    #[test]
    fn a_function_that_allocates_for_itself_is_blamed() {
        for function in [
            "set_up(float* (*)(int))",
            "void step<float>(float*, int)",
            "void step<char* const>(int)",
        ] {
            assert_eq!(blamed(function, &[20]), 10, "{function}");
        }
    }
}
