//! Python frames whose owner shows only from their neighbours.

use super::Owner;
use cuwhy_recording::Frame;

/// `python -c` names the user's code as `exec` names a library's.
pub fn adopt_command_line(frames: &mut [(&Frame, Owner)]) {
    let is_string = |frame: &Frame| frame.file.as_deref() == Some("<string>");
    match frames {
        // That is also how multiprocessing starts its children.
        [.., (inner, _), (outermost, owner)]
            if is_string(outermost)
                && is_within(inner, "/multiprocessing/")
                && matches!(inner.function.as_deref(), Some("spawn_main" | "main")) =>
        {
            *owner = Owner::Platform
        }
        [.., (outermost, _)] if is_string(outermost) => {
            let mut is_inductors = false;
            for (frame, owner) in frames.iter_mut().rev() {
                if is_string(frame) && !is_inductors {
                    *owner = Owner::User;
                }
                is_inductors = is_within(frame, "/_inductor/");
            }
        }
        _ => {}
    }
}

/// A function that `torch.compile` has rewritten is always at its first line, so its caller is blamed.
pub fn pass_over_compiled<'a>(frames: &mut [(&'a Frame, Owner)]) -> Option<&'a Frame> {
    let own = frames.iter().position(|(_, owner)| *owner == Owner::User)?;
    let ([.., (graph, _), (callee, _)], [(frame, owner), ..]) = frames.split_at_mut(own) else {
        return None;
    };
    let runs_graph = is_within(graph, "/_inductor/") || is_within(graph, "/_functorch/");
    (runs_graph && is_within(callee, "/_dynamo/eval_frame.py")).then_some(())?;
    *owner = Owner::Installed;
    Some(frame)
}

fn is_within(frame: &Frame, folder: &str) -> bool {
    frame
        .file
        .as_deref()
        .is_some_and(|file| file.contains(folder))
}
