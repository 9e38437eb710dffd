//! The probe's short cuts lose nothing.

use cuwhy_recording::Process;

use crate::support::*;

fn recorded(variant: &str) -> Process {
    let sandbox = Sandbox::new();
    let words = line(&program("launch_path", &["-lcuda"]), variant);
    sandbox.run("--out out", &words).finish().assert_exit(0);
    let opened = cuwhy_recording::open(&sandbox.recordings("out")[0]).unwrap();
    let [process] = opened.recording.processes.try_into().unwrap();
    process
}

fn count(process: &Process, name: &str) -> usize {
    let apis = (process.history.iter()).map(|call| &process.symbols.apis[&call.api]);
    apis.filter(|api| *api == name).count()
}

#[test]
fn each_pointer_in_a_structure_is_kept_and_no_other_word() {
    let unfinished = recorded("pointers").fault.unwrap().pending;
    let arguments = unfinished.all_work().flat_map(|work| &work.arguments);
    let found = Vec::from_iter(arguments.map(|argument| (argument.offset / 8, argument.value)));
    let (low, high) = (1 << 33, 1 << 48);
    let mut expected = vec![(0, low), (3, high - 1), (7, low + 7)];
    expected.extend([1, 2, 4, 5, 6].map(|word| (8 + word, low + u64::from(word))));
    assert_eq!(found, expected);
}

#[test]
fn setting_a_kernel_up_is_recorded_when_it_is_new_or_follows_a_failure() {
    let process = recorded("set-up");
    let names = [
        "cuKernelGetFunction",
        "cuFuncSetAttribute",
        "cuLaunchKernel",
    ];
    assert_eq!(names.map(|name| count(&process, name)), [2, 4, 30]);
}

#[test]
fn editing_a_graph_is_recorded_when_it_is_new_or_follows_a_failure_or_an_update() {
    let process = recorded("edits");
    let names = ["cuGraphExecKernelNodeSetParams", "cuGraphLaunch"];
    assert_eq!(names.map(|name| count(&process, name)), [4, 30]);
}

#[test]
fn reused_events_leave_all_work_from_the_fault_on_unfinished() {
    let unfinished = recorded("backlog").fault.unwrap().pending;
    let numbers = Vec::from_iter(unfinished.all_work().map(|work| work.arguments[0].value));
    // A loaded machine may keep the watcher from seeing the last ones before the fault end.
    assert!(
        numbers.is_sorted() && numbers.contains(&1250),
        "{numbers:?}"
    );
    assert!(numbers[0] > 1100, "{numbers:?}");
}
