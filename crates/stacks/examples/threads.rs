//! Prints a process's threads, and what it cost to get them: `threads PID [--brief]`.

#[cfg(target_os = "linux")]
fn main() {
    use std::time::Instant;

    use cuwhy_stacks::{Disturbance, Inspector, Symbolizer};

    let mut arguments = std::env::args().skip(1);
    let pid = arguments
        .next()
        .and_then(|pid| pid.parse().ok())
        .expect("usage: threads PID [--brief]");
    let how = arguments
        .next()
        .map_or(Disturbance::None, |_| Disturbance::Brief);
    let mut inspector = Inspector::new(pid);

    let began = Instant::now();
    let snapshot = inspector.threads(how);
    let first = began.elapsed();
    let places: Vec<_> = snapshot
        .threads
        .iter()
        .flat_map(|thread| thread.native.clone())
        .collect();
    let mut names = Symbolizer::default().symbolize(&places).into_iter();
    let symbols = began.elapsed() - first;
    let began = Instant::now();
    inspector.some_threads(&[pid], how);
    let sample = began.elapsed();

    for thread in &snapshot.threads {
        println!(
            "{} {:?} {:?} in {:?}, GIL {}, collecting {}, waits for {:?}",
            thread.tid,
            thread.name,
            thread.state,
            thread.syscall,
            thread.holds_gil,
            thread.collecting_garbage,
            thread.waits_for
        );
        let print = |frame: &cuwhy_stacks::SourceFrame| {
            let (function, file) = (frame.function.as_deref(), frame.file.as_deref());
            println!(
                "    {} {}:{}",
                function.unwrap_or("?"),
                file.unwrap_or("?"),
                frame.line.unwrap_or(0)
            );
        };
        thread.python.iter().for_each(print);
        for (place, frames) in thread.native.iter().zip(&mut names) {
            frames.iter().for_each(print);
            if frames.is_empty() {
                println!("    {}+{:#x}", place.module.display(), place.address);
            }
        }
    }
    snapshot.missing.iter().for_each(|gap| eprintln!("{gap}"));
    eprintln!(
        "{} threads in {first:?}, {} addresses named in {symbols:?}, one sample in {sample:?}",
        snapshot.threads.len(),
        places.len()
    );
}

#[cfg(not(target_os = "linux"))]
fn main() {}
